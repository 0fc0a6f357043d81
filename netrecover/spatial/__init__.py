"""Links as lines on the ground, and counts placed by coordinates."""
