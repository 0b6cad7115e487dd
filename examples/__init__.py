"""Whole programs. Each needs only the installed library and public packages."""
