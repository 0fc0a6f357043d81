"""The prior matrix, and the user's rules for its cells."""
