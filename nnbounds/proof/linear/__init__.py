"""Backward linear bounds over boxes, with every linear form in exact integers."""
