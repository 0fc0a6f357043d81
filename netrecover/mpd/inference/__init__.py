"""Standard errors, tests and confidence sets."""
