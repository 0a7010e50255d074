"""Trying to refute a profile on the installed onnxruntime or PyTorch."""
