"""Which nodes a user's pattern matches, such as that of `keep_float32`.

A regular expression can backtrack for longer than anyone will wait, and Python cannot stop a search from another
thread. So a pattern that might do so is searched for in a process of its own, which has a limit on its CPU time.
"""

import json
import re
import signal
import subprocess
import sys
from functools import lru_cache

from nnbounds.errors import UsageError
from nnbounds.ir.program import Program, Source
from nnbounds.semantics.formats import require_pattern

_SECONDS, _SECONDS_FOR_A_NAME = 2.0, 0.001
_SEARCH = """
import json, re, signal, sys
pattern, names, seconds = json.load(sys.stdin)
search = re.compile(pattern).search
signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
json.dump([name for name in names if search(name)], sys.stdout)
"""


def kept_sources(program: Program, pattern: str | None) -> frozenset[Source]:
    return matching_sources(program, pattern, "keep_float32") if pattern else frozenset()


def matching_sources(program: Program, pattern: str, option: str) -> frozenset[Source]:
    """Those whose node's name, module path or operator type holds a match. `option` is the pattern's, for errors."""
    require_pattern(pattern, option)
    sources = {binding.source for binding in program.bindings}
    names = {source: {source.node, source.module, source.op_type} - {""} for source in sources}
    matching = _matching(pattern, option, frozenset().union(*names.values()))
    return frozenset(source for source, own in names.items() if not matching.isdisjoint(own))


def _is_plain(pattern: str) -> bool:
    """With no repeat, and two groups or options at most, a search has few choices to go back to."""
    return not set(pattern) & set("*+{") and pattern.count("(") + pattern.count("?") <= 2


@lru_cache(maxsize=32)
def _matching(pattern: str, option: str, names: frozenset[str]) -> frozenset[str]:
    if _is_plain(pattern):
        return frozenset(filter(re.compile(pattern).search, names))
    seconds = _SECONDS + _SECONDS_FOR_A_NAME * len(names)
    request = json.dumps([pattern, list(names), seconds])
    done = subprocess.run([sys.executable, "-I", "-S", "-c", _SEARCH], input=request, capture_output=True, text=True)
    if done.returncode == -signal.SIGVTALRM:
        raise UsageError(
            f"the {option} pattern {pattern!r} takes over {seconds:.0f} s on this model's names. "
            r"A repeat inside a repeat does that: write \w+ for (\w+)+"
        )
    if done.returncode:
        raise UsageError(f"the search for the {option} pattern {pattern!r} failed: {done.stderr[-200:].strip()}")
    return frozenset(json.loads(done.stdout))
