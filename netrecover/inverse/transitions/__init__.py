"""The transition matrix of a Markov chain, from its shares over time."""
