"""Finds, builds and loads the native module."""

from .backend import load_native

__all__ = ["load_native"]
