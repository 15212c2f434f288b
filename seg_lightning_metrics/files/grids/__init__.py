"""Bringing two files onto one grid."""
