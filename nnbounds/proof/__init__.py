"""Checking certificates, and exporting their proof obligations. Nothing here shares arithmetic with the engine."""
