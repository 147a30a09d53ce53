"""Metrics, and the distance computations that methods and scores share."""
