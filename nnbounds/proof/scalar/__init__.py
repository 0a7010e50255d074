"""Exporting a small region as scalar steps, for Gappa and FPBench."""
