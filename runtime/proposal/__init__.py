"""From episodes to a proposed action space, with the reasons."""
