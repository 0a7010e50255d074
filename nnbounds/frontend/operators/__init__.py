"""ONNX operators in terms of primitives: one function each, in a file for each family."""
