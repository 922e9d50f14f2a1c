"""The engine that follows trajectories."""
