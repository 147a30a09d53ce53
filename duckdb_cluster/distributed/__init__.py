"""Fits over many files in passes, on threads or on Ray."""
