"""Choosing the worst cases of each class, and cutting their pictures."""
