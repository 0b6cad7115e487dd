"""From recorded episodes to a definition, and to its figures on other episodes."""
