"""Checking certificates for a family of runtimes: lemmas in Z3, and numbers in affine arithmetic."""
