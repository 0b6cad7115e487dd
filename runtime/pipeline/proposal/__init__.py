"""An action space from the data alone, with the reason for each choice."""
