"""Running pymdptoolbox and its stand-in on the same models."""

import mdptoolbox as original
import mdptoolbox.example
import numpy as np

EXACT = ["ValueIteration", "ValueIterationGS", "PolicyIteration", "PolicyIterationModified"]


def ran(package, name, *arguments, **options):
    solver = getattr(package.mdp, name)(*arguments, **options)
    solver.run()
    return solver


def random_model(seed, n_states=6, n_actions=3):
    np.random.seed(seed)
    return original.example.rand(n_states, n_actions)
