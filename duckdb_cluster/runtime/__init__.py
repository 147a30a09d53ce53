"""Threads, cancellation, progress and memory limits of a running job."""
