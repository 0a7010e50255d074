"""Other runtimes, run as their users run them."""
