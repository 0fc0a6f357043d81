"""Tables from their margins."""
