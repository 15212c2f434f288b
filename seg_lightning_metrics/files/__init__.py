"""Reading, pairing and aligning label files."""
