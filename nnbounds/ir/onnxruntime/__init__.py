"""The float32 kernels of onnxruntime's CPU provider, as bodies over the primitives.

They give its bits, up to the sign of a zero and the payload of a NaN. Their real meaning is of no use: a claim takes
its real side from the model as written.
"""
