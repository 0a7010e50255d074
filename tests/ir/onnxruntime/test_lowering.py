import onnxruntime
import pytest

import nnbounds
from nnbounds.certificate.claims import Claims
from nnbounds.engine.options import Effort
from nnbounds.engine.runtimes.deployed import fitted
from nnbounds.engine.tensors import Query
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import Kernels
from tests.onnxruntime_cases import FAMILIES, same_bits


@pytest.mark.parametrize("family", ["softmax", "fusions"])
def test_every_bit_is_that_of_the_installed_onnxruntime(family):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for number, (model, feeds) in enumerate(FAMILIES[family]()):
        (theirs,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        workspace, inputs = nnbounds.load(model)._workspace, Stacked.of([feeds])
        kernels = fitted(workspace, Claims(Kernels("onnxruntime"))).kernels
        (ours,) = (
            Query(workspace.prepare(inputs.shapes, Arithmetic(), None, kernels), inputs, Effort()).values().values()
        )
        assert same_bits(ours, theirs), number
