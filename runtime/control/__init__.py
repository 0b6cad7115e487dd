"""From frames to commands: plans, their consensus, and the executor that bounds them."""
