"""The error model: how the prior, the routes and the counts are wrong."""
