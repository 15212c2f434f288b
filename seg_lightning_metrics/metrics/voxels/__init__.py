"""Metrics that count voxels or read their probabilities."""
