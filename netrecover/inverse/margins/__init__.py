"""The machinery of `balance`: a matrix from its row and column totals."""
