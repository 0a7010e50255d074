"""Claims about a model, made by comparing its meanings."""
