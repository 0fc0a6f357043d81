"""Newton's method on the dual, and what is tried when it stalls."""
