"""The state of a run. Algorithms steer an engine, and the driver calls the algorithm."""
