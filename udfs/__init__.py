"""The scalar functions that the macros call, and the hosts that offer them to DuckDB."""
