"""Batches of whole graphs: `loader` finds the `graphs` of each, and `collate` joins them."""
