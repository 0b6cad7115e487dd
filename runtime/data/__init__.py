"""Datasets in, token files out."""
