"""Arithmetic: enclosures, outward rounding and the native kernels."""
