"""The search for a small set of nodes to keep in float32.

Ranges name the nodes that cannot do without it. Then each trial that fails adds more: those at its fault, or
those whose roundings weigh most in its error. At last, whatever turns out not to be needed is given back.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnbounds.analysis.first_order import effects
from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.substitutes import constants_of, rounded, safe_substitutes
from nnbounds.analysis.fix.trials import Exceeded, Faulted, Trials
from nnbounds.frontend.mixed import Mixed

Reason = Literal["range", "fault", "error", "unsupported"]

_CLEARLY_OVER = 1.03
"""A float32 value this far past the format's largest overflows however it was rounded on the way."""
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.6
"""Of the error's variance, for one round to remove."""
_MOST_ERROR_ROUNDS = 60
_GIVING_BACK_WORK = 400_000
"""In the units of `Trials.work`: about half a minute."""


@dataclass(frozen=True, eq=False)
class Choice:
    kept: Mapping[str, Reason]
    substitutes: Mapping[str, np.ndarray]
    """In the format."""


def choose(network: Network, trials: Trials, tried: Callable[[], None], same_meaning: bool = False) -> Choice | None:
    """None if the inputs fail even with every node kept. `tried` is called after each trial.

    With `same_meaning`, the variant differs from the original by Casts alone.
    """
    if trials.failure(network.variant(network.free, {}).graph):
        return None
    wide = {} if same_meaning else safe_substitutes(network, trials)
    substitutes = {name: rounded(value, network.format.dtype) for name, value in wide.items()}
    kept: dict[str, Reason] = dict.fromkeys(_out_of_range(network, trials, wide), "range")
    if same_meaning:
        kept |= dict.fromkeys(_inexact_fills(network), "error")
    groups: list[set[str]] = []
    rounds = 0
    while failure := trials.failure((variant := network.variant(kept, substitutes)).graph):
        tried()
        if isinstance(failure, Faulted):
            added = [_at_fault(network, variant, failure, kept)]
        else:
            rounds += 1
            added = _weightiest(network, variant, failure, kept) if rounds <= _MOST_ERROR_ROUNDS else []
        if not any(added):  # first order sees nothing, as when rounding changes a decision
            added = [set(network.free - kept.keys())]
        if not any(added):
            return Choice(kept, {})
        for group in added:
            groups.append(group - kept.keys())
            kept |= dict.fromkeys(groups[-1], "fault" if isinstance(failure, Faulted) else "error")
    return _given_back(network, trials, Choice(kept, substitutes), groups, tried)


def _out_of_range(network: Network, trials: Trials, substitutes: Mapping[str, np.ndarray]) -> set[str]:
    """The nodes that hold a tensor that overflows in the format, or that vanishes altogether."""
    format = network.format
    sizes = trials.sizes(network.variant(network.free, substitutes).graph)
    found = set()
    for name, size in sizes.items():
        if name in network.flat.graph.weights and name not in substitutes:
            too_large = bool(np.isinf(rounded(np.array(size), format.dtype)))
        else:
            too_large = size > format.largest * _CLEARLY_OVER
        if name not in substitutes and (too_large or 0 < size <= format.smallest_subnormal / 2):
            found |= network.around(name)
    return found


def _inexact_fills(network: Network) -> Iterator[str]:
    """The ConstantOfShape nodes whose values would be rounded in the file."""
    for name, value in constants_of(network).items():
        node = network.maker.get(name, "")
        if node in network.free and float(rounded(value, network.format.dtype)[0]) != float(value[0]):
            yield node


def _at_fault(network: Network, variant: Mixed, fault: Faulted, kept: Mapping[str, Reason]) -> set[str]:
    """A value that does not fit needs its node kept. If that is kept already, rounding before it is the cause."""
    if fault.node not in variant.casts:
        return network.nearest_behind(fault.node, kept) if fault.node in network.nodes else set()
    return network.around(variant.casts[fault.node]) - kept.keys()


def _weightiest(network: Network, variant: Mixed, failure: Exceeded, kept: Mapping[str, Reason]) -> list[set[str]]:
    """The groups of nodes that remove the most variance for their cost, and enough of it if that is not too much.

    Variance is the guide because a change anywhere draws the later roundings afresh. A node's rounding goes only if
    its readers are kept with it, or a Cast would round its result all the same.
    """
    energies: dict[frozenset[str], float] = defaultdict(float)
    for step, effect in effects(failure.program, failure.feeds, failure.seeds).items():
        node = step.source.node
        if step.var.dtype != network.format.dtype:
            continue
        if node in variant.casts:
            group = network.onward([variant.casts[node]])
        else:
            group = ({node} & network.free) | network.onward(network.nodes[node].outputs)
        if (new := frozenset(group - kept.keys())) and effect.energy:
            energies[new] += effect.energy
    goal = sum(energies.values()) * min(max(1 - failure.ratio**-2, _LEAST_SHARE), _MOST_SHARE)
    chosen = []
    for best in sorted(energies, key=lambda group: -energies[group] / network.cost(group)):
        chosen.append(set(best))
        goal -= energies[best]
        if goal <= 0:
            break
    return chosen


def _given_back(
    network: Network, trials: Trials, choice: Choice, groups: list[set[str]], tried: Callable[[], None]
) -> Choice:
    """Tries doing without each group, the costliest first, and then without its halves, while the budget lasts."""
    order = {node: at for at, node in enumerate(network.nodes)}
    pending = [(-network.cost(group), sorted(group, key=order.__getitem__)) for group in groups if group]
    heapq.heapify(pending)
    kept, limit = dict(choice.kept), trials.work + _GIVING_BACK_WORK
    while pending and trials.work < limit:
        nodes = heapq.heappop(pending)[1]
        fewer = {node: kept[node] for node in kept.keys() - nodes}
        if trials.failure(network.variant(fewer, choice.substitutes).graph) is None:
            kept = fewer
        elif len(nodes) > 1:
            for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]):
                heapq.heappush(pending, (-network.cost(half), half))
        tried()
    return Choice(kept, choice.substitutes)
