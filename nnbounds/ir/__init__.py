"""The typed, let-bound program, its transformations and the evaluation loop."""
