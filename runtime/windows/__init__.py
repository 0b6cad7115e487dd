"""Cutting recorded episodes into windows, and coding them as a policy's chunks would be."""
