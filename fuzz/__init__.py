"""Fuzz targets for the loader, and for the native decoder and grammar. See CONTRIBUTING.md."""
