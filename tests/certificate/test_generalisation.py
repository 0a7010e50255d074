import pytest
from flint import arb

import nnbounds
from nnbounds.certificate.generalisation import generalisation


@pytest.mark.parametrize(
    ("correct", "samples", "confidence", "bits"), [(4077, 4096, 0.95, 800), (10**7, 10**7, 0.999, 10**5)]
)
def test_the_bounds_are_hoeffdings_rounded_down(correct, samples, confidence, bits):
    found = generalisation(correct, samples, confidence, bits)
    surprise = -(1 - arb(confidence)).log()
    choice = bits * arb(2).log() + arb(bits * (bits + 1)).log()
    for bound, total in ((found.held_out, surprise), (found.training, surprise + choice)):
        exact = arb(correct) / samples - (total / (2 * samples)).sqrt()
        assert exact - 1e-4 < bound < exact


def test_a_useless_bound_is_zero():
    assert generalisation(4096, 4096, 0.95, 300_000).training == 0


def test_a_certificate_uses_the_size_of_its_model():
    files = ("examples/max_of_two.onnx", "examples/max_of_two_inputs.npz")
    certificate = nnbounds.certify(*files, labels="examples/max_of_two_labels.npy")
    with open(files[0], "rb") as stream:
        assert certificate.generalisation(0.99) == generalisation(4096, 4096, 0.99, 8 * len(stream.read()))
    with pytest.raises(nnbounds.UsageError, match="between 0 and 1"):
        certificate.generalisation(95)
