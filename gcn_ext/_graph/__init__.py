"""Graphs: their validation, their CSR forms and the cache that finds them again."""
