"""Choosing the nodes to keep in float32, and certifying the model that results."""
