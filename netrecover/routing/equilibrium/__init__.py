"""User equilibrium, by Dial's Algorithm B."""
