"""What stays uncertain after a fit: bounds, intervals and held-out scores."""
