"""Surfaces, and the distances between them."""
