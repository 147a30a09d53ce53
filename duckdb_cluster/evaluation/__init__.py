"""Silhouettes, validity indices and multidimensional scaling."""
