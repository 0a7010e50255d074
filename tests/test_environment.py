"""No result depends on the floating-point mode that the caller has set, and the caller keeps that mode."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import nnbounds
from nnbounds.arith.native import computing
from tests import example_files
from tests.edited_certificates import without_bounds
from tests.float_modes import ENVIRONMENTS, environment
from tests.onnx_models import Fed, single_node
from tests.public_calls import CALLS, SLOW_CALLS, X, certified, model

every_mode = pytest.mark.parametrize("mode", ENVIRONMENTS)


@pytest.mark.parametrize("name", [*CALLS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CALLS)])
def test_a_public_call_gives_the_same_in_every_mode(name, tmp_path):
    call = (CALLS | SLOW_CALLS)[name]
    expected = call(tmp_path)
    for mode, state in ENVIRONMENTS.items():
        with environment(state):
            found = call(tmp_path)
        assert found == expected, mode


WATCH_IMPORTS = """
import sys
from nnbounds import _kernels
from tests.float_modes import ENVIRONMENTS, environment

class Watch:
    def find_spec(name, path, target):
        state = _kernels.swap_environment(ENVIRONMENTS["up"])
        _kernels.swap_environment(state)
        if state & ~0x3F != _kernels.STANDARD_ENVIRONMENT and name.startswith("nnbounds"):
            print(name)

sys.meta_path.insert(0, Watch)
with environment(ENVIRONMENTS["up"]):
    import nnbounds.testing
    nnbounds.check(nnbounds.certify("examples/max_of_two.onnx", [{"tokens": [[1, 2]]}]), "arb")
"""


@pytest.mark.slow
def test_modules_are_imported_in_the_standard_mode():
    """In another, 2.0**-52 and 0.044715 may come out a step off, and the bytecode on disk would keep that."""
    printed = subprocess.check_output([sys.executable, "-c", WATCH_IMPORTS], cwd=example_files.FOLDER.parent, text=True)
    assert printed.split() == ["nnbounds.testing"]


@pytest.mark.parametrize("call", ["enclose", "roundoff under a profile", "certify", "certify a region", "fix"])
def test_numpy_may_be_set_to_raise(call, tmp_path):
    expected = CALLS[call](tmp_path)
    with np.errstate(all="raise"):
        assert CALLS[call](tmp_path) == expected
        assert set(np.geterr().values()) == {"raise"}


@every_mode
def test_the_mode_is_restored_after_an_error(mode):
    with environment(ENVIRONMENTS[mode]), pytest.raises(nnbounds.InputError):
        nnbounds.certify(model(), {"absent": X})


@every_mode
def test_the_caller_has_its_mode_between_obligations(mode):
    obligations = nnbounds.obligations(certified(), model=model())
    with environment(ENVIRONMENTS[mode]):
        assert next(obligations).text


@every_mode
def test_a_progress_callback_may_change_the_mode(mode):
    """As it may by importing a library."""

    def progress(done, total):
        nnbounds._kernels.swap_environment(ENVIRONMENTS[mode])

    certificate = certified(progress=progress)
    assert certificate.to_json() == certified().to_json()
    assert nnbounds.check(certificate, "arb", model=model(), progress=progress)


def test_flushing_does_not_make_the_checker_accept_a_false_claim():
    """The square root of a negative subnormal is NaN, and that of −0 is not."""
    proto, _ = single_node("Sqrt", Fed(np.float64([1])))
    true = without_bounds(nnbounds.certify(proto, ranges={"x0": (0, 1)}, budget=0))
    wider = nnbounds.certify(proto, ranges={"x0": (-1e-310, 1)}, budget=0)
    forged = replace(true, ranges=wider.ranges)
    with environment(ENVIRONMENTS["flush"]):
        statuses = [nnbounds.check(certificate, model=proto).status for certificate in (true, forged)]
    assert statuses == ["proved", "refuted"]


def test_blas_threads_that_were_started_in_another_mode_do_no_work():
    tiny, ones = np.full((512, 512), 5e-324), np.ones((512, 512))
    with environment(ENVIRONMENTS["flush"]):
        more_threads = threadpool_limits(nnbounds.arith.native.available_cores() + 2, "blas")
    with more_threads, computing(2):
        assert (tiny @ ones == 512 * 5e-324).all()
