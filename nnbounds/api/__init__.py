"""The Python interface. Its public names are those that `nnbounds` exports."""
