"""Drawn nodes of every operator, against onnxruntime and ONNX's reference, function bodies and shape inference.

python -m tests.thorough.operators FIRST_SEED COUNT [OPERATOR ...]
"""

import sys
from collections import Counter

from tests.frontend.differential.judging import drawn, judged
from tests.frontend.differential.schemas import SUPPORTED, versions

_SHOWN = 4


def main(first, count, names):
    total = Counter()
    for name in filter(versions, names or SUPPORTED):
        outcomes = Counter()
        for seed in range(first, first + count):
            draw = drawn(name, seed)
            verdict = judged(draw)
            outcomes[verdict.outcome] += 1
            if verdict.outcome == "wrong" and outcomes["wrong"] <= _SHOWN:
                print(f"  {name} {seed}: {verdict.detail}\n      {draw}")
        print(name, dict(outcomes), flush=True)
        total += outcomes
    print(f"{total.total():,} nodes:", dict(total))
    return int(total["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
