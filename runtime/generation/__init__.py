"""Rows as a policy emits them: constrained generation, and decoding while the ids arrive."""
