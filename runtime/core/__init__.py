"""The import paths that the first release's pickles name. Nothing else belongs here."""
