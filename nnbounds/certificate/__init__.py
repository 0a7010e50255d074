"""Claims and their evidence, as data."""
