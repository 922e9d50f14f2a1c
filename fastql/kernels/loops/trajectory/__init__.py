"""Learning along trajectories, from a table, from the user's code or from supplied transitions."""
