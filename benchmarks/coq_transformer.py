"""Prove a two-layer decoder with random weights in Coq: `python -m benchmarks.coq_transformer WIDTH TOKENS`."""

import resource
import sys

import numpy as np

import nnbounds
from tests.onnx_models import ModelBuilder

VOCABULARY = 64
HEADS = 4


def decoder(width, tokens, layers=2):
    """Pre-norm blocks, with GELU by erf and a causal mask of minus infinity."""
    m, random = ModelBuilder(opset=20), np.random.default_rng(0)

    def weights(*shape, scale=1.0):
        return (random.standard_normal(shape) * scale).astype(np.float32)

    def linear(x, before, after):
        return m.node("Add", m.node("MatMul", x, weights(before, after, scale=before**-0.5)), weights(after, scale=0.1))

    def norm(x):
        return m.node("LayerNormalization", x, 1 + weights(width, scale=0.1), weights(width, scale=0.1))

    def heads(x, perm):
        return m.node("Transpose", m.node("Reshape", linear(x, width, width), [1, tokens, HEADS, -1]), perm=perm)

    def attention(x):
        scores = m.node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        mask = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
        pattern = m.node("Softmax", m.node("Add", m.node("Div", scores, (width / HEADS) ** 0.5), mask))
        mixed = m.node("Transpose", m.node("MatMul", pattern, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return linear(m.node("Reshape", mixed, [1, tokens, width]), width, width)

    x = m.node("Gather", weights(VOCABULARY, width), m.input("tokens", [1, tokens], np.int64))
    x = m.node("Add", x, weights(tokens, width))
    for _ in range(layers):
        x = m.node("Add", x, attention(norm(x)))
        x = m.node("Add", x, linear(m.node("Gelu", linear(norm(x), width, 4 * width)), 4 * width, width))
    return m.finish(linear(norm(x), width, VOCABULARY))


def main(width, tokens):
    model = decoder(width, tokens)
    certificate = nnbounds.certify(model, {"tokens": np.arange(tokens)[None] * 7 % VOCABULARY}, jobs=1)
    result = nnbounds.check(certificate, "coq", model=model, jobs=1)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    size = sum(int(np.prod(tensor.dims)) for tensor in model.graph.initializer)
    print(f"{size:,} weights, bound {certificate.max_error}: {result.reason or result.status}")
    print(f"Coq took {usage.ru_utime + usage.ru_stime:.0f} s of CPU and {usage.ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
