"""The public SQL functions: their declarations and the macros made from them."""
