"""Which files belong to which case: from patterns, from a manifest, or found in plain folders."""
