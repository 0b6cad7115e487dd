"""A codec's unchanging definition, and encoding and decoding by it."""
