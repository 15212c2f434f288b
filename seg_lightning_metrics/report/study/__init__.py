"""Several models on the same cases."""
