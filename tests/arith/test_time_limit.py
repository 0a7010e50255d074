import math

import pytest

from nnbounds.arith.native import computing, for_each
from nnbounds.arith.time_limit import time_limit
from nnbounds.proof.common.deadline import OutOfTime


@pytest.mark.parametrize("threads", [1, 3])
def test_no_thread_starts_a_task_after_the_limit_and_it_ends_with_its_block(threads):
    done = []
    with computing(threads):
        with time_limit(0), time_limit(math.inf), pytest.raises(OutOfTime):
            for_each(done.append, range(9))
        assert done == []
        for_each(done.append, range(9))
    assert sorted(done) == list(range(9))
