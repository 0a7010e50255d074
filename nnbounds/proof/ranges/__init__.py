"""Checking and exporting region certificates."""
