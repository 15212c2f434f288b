"""What the values of a prediction are, from all batches so far."""
