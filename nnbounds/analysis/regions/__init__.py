"""Claims about every input of a region."""
