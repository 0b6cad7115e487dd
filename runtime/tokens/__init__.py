"""Cells <-> rows: layout, vocabulary, training, grammar and tracks."""
