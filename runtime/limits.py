"""Sizes past which input is refused, each far above real use. docs/format.md lists them."""

from __future__ import annotations

MAX_VOCAB_SIZE = 65_536
MAX_BINS = 16_384
# A frame's slots and its end-of-frame atom share one 32-bit word.
MAX_SLOTS = 31
MAX_LOOKAHEAD = 32
MAX_HORIZON = 100_000
MAX_COLUMNS = 1_024
MAX_SEGMENT = 64
MAX_KNOT_SPACING = 32
MAX_ROBOTS = 128
# Summed over a family's robots. Within these, its files stay within the loader's limits.
MAX_FAMILY_COLUMNS = 8_192
MAX_FAMILY_TABLE_ENTRIES = 2**20
MAX_FAMILY_SPACE_BYTES = 4 * 2**20
# One robot's action space, as JSON.
MAX_ROBOT_SPACE_BYTES = 2**19
MAX_CONSENSUS_SAMPLES = 1_024
MAX_BEAM_WIDTH = 64
MAX_THREADS = 1_024
# Atoms summed over all the tokens of one vocabulary.
MAX_ATOMS_IN_TOKENS = 2_097_152
# Larger states could decode to infinity in float32.
MAX_STATE = 1e20
# Steps of the table in one frame.
MAX_REACH = 2**30
# Summed over a codec's vocabularies, and over its tracks, which each index their vocabulary.
MAX_TOKENS_IN_ALL = 131_072
MAX_TRACK_TOKENS = 4_194_304

MAX_JSON_BYTES = 4 * 2**20
# A family's description holds every robot's. The limits on values below grow in step with this.
MAX_MANIFEST_BYTES = 8 * MAX_JSON_BYTES
MAX_JSON_DEPTH = 32
# Parsing can turn a byte into fifty, so size alone does not bound the memory.
MAX_JSON_VALUES = 300_000
MAX_JSON_CONTAINERS = 75_000
MAX_JSON_STRINGS = 32_768
# Values in a codec's description, which take longer to check than a vocabulary's.
MAX_DESCRIPTION_VALUES = 262_144
MAX_SAMPLES = 8
