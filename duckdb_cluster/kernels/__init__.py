"""The numba loops. Their callers allocate the arrays and distribute the blocks over threads."""
