"""Means, intervals, tests, rankings and agreement."""
