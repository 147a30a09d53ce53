"""Arrow columns to weighted datasets: selection, encoding, missing values, scaling and deduplication."""
