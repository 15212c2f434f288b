"""Metrics of objects, such as lesions and cells."""
