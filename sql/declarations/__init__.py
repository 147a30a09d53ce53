"""The declarations of the public functions. Each module lists its own in `FUNCTIONS`."""
