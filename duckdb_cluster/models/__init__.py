"""A fit as a table that users keep: making it, reading it, and applying it to other rows."""
