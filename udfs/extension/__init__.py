"""The host behind `LOAD cluster`: a C shim in the client's process, and a Python worker process."""
