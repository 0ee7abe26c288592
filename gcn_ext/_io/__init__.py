"""Readers of graphs and node data. Each error starts with the path of the file."""
