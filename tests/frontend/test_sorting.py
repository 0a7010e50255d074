import pytest

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from tests.onnx_models import ModelBuilder


def order_of(**reads):
    """Each keyword is a node and its output, with the one-letter tensors that it reads."""
    m = ModelBuilder()
    m.input("x", [1])
    for name, operands in reads.items():
        m.node("Max", *operands, name=name)
    return "".join(node.source.node for node in read_model(m.finish(*reads)).nodes)


def test_a_valid_order_is_kept():
    assert order_of(a="x", b="a", c="x", d="bc") == "abcd"


def test_nodes_out_of_order_are_sorted():
    assert order_of(d="bc", b="aa", a="x", c="x") == "abcd"


@pytest.mark.parametrize(
    ("reads", "cause"),
    [
        ({"a": "b", "b": "c", "c": "xb"}, "cycle through node 'b'"),
        ({"a": "a"}, "cycle through node 'a'"),
        ({"a": "z"}, "node 'a' .* reads the tensor 'z', which nothing defines"),
        ({"a": "x", "x": "a"}, "node 'x' .* already defined"),
    ],
)
def test_a_graph_without_an_order_is_refused(reads, cause):
    with pytest.raises(ModelError, match=cause):
        order_of(**reads)
