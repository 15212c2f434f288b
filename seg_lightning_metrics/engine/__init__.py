"""Scoring batches, keeping their records, and joining the records of all processes."""
