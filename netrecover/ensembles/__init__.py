"""Maximum-entropy network ensembles, and networks from their margins."""
