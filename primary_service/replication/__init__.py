"""What the primary does for its secondaries, and the writes that wait for them."""
