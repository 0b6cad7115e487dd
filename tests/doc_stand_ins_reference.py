"""Stand-ins for the reference pages, by the stem of the file name."""

STAND_INS = {}
