"""Growing, shrinking and thinning a mask, and its topology."""
