"""Checking the range proofs of a region certificate, with Z3."""
