"""Evaluation: what a codec does to a dataset, beside the baselines."""
