"""What the columns mean: components, presets, and actions <-> trajectories."""
