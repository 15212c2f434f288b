"""Metrics of surfaces and shapes."""
