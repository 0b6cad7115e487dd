"""Whole jobs on a dataset: propose a space, fit, evaluate and write token files."""
