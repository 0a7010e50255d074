"""What checkers share: the subject of a check, findings, and the float run replayed in NumPy and Arb."""
