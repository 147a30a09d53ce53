"""One handler per SQL function: a source and parameters in, result columns out."""
