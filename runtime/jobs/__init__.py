"""Whole jobs on a dataset, on one machine or on Ray: fit, evaluate and write token files."""
