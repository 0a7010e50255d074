"""Readers of data, labels and regions."""
