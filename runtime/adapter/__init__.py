"""The codec behind FAST's interface."""
