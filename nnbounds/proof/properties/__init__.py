"""Checking and exporting certificates for properties."""
