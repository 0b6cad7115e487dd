"""Fits, trains, saves, serves and calls a tiny policy in a real host, from its page's own code."""
