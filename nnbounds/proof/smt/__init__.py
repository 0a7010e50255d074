"""Checking certificates with Z3, and exporting the same obligations as SMT-LIB."""
