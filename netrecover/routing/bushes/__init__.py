"""Routes stored as bushes: an acyclic graph of link shares for each destination."""
