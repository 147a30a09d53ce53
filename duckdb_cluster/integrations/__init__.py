"""Adapters that register the functions in third-party frameworks."""
