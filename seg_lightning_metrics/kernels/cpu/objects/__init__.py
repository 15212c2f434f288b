"""The separate objects in a mask, and pairs of them."""
