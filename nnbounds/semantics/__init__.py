"""Formats, kernels and profiles, as data."""
