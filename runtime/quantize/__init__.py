"""Trajectories <-> cells, and the primitive tables."""
