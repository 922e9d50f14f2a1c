"""The state of a run, laid out for the kernels. Algorithms steer it; the learner drives it."""
