"""Origin-destination flows from counts."""
