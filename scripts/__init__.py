"""What makes the bundled codecs, the fixtures and the API reference."""
