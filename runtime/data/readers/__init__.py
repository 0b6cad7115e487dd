"""One module a format. Each has `describe(path) -> Layout`, which reads as little as it can."""
