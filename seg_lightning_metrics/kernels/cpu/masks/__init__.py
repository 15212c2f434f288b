"""Masks as bits: packing, counting and reading them."""
