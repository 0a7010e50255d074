"""Running the linearised backend on inputs, to bound the error of every member of a profile."""
