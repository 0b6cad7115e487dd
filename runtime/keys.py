"""The keys of an observation that the library itself reads or fills in."""

# LeRobot's name for the observed state.
STATE = "observation.state"
# What a chunk counts from, if that is not the observed state, and the step that led there.
ANCHOR, STEP = "current_state", "previous_first_order"
