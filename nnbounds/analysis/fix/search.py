"""The search for a small set of nodes to keep in float32.

Ranges name the nodes that cannot do without it. Then each trial that fails adds more: those at its fault, those
that lack headroom, or those whose roundings weigh most in its error. At last, whatever turns out not to be needed is
given back. A norm or a softmax is added and given back as a whole.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from nnbounds.analysis.first_order import effects
from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.result import Reason
from nnbounds.analysis.fix.substitutes import constants_of, rounded, safe_substitutes
from nnbounds.analysis.fix.trials import Cramped, Exceeded, Faulted, Sizes, Trials
from nnbounds.frontend.mixed import Mixed

_CLEARLY_OVER = 1.03
"""A float32 value this far past the format's largest overflows however it was rounded on the way."""
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.6
"""Of the error's variance, for one round to remove."""
_FAR_OFF = 4
"""An error of so many times the limit may be underflow, which first order does not see."""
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
    if not trials.is_feasible(network.variant(network.free, {}).graph):
        return None
    wide = {} if same_meaning else safe_substitutes(network, trials)
    substitutes = {name: rounded(value, network.format.dtype) for name, value in wide.items()}
    sizes, keeping = trials.sizes(network.variant(network.free, wide).graph), _Keeping(network)
    may_overflow = bool(trials.claims.allow_absorbed)
    keeping.add([network.around(name) for name in _out_of_range(network, sizes, wide)], "range", may_overflow)
    keeping.add([network.around(name) for name in _faint_statistics(network, sizes, trials.headroom)], "underflow")
    keeping.add([{node for node in network.groups if node in network.unsupported}], "together")
    if same_meaning:
        keeping.add([set(_inexact_fills(network))], "error")
    faint = [network.around(name) for name, size in sizes.least_row.items() if size < network.format.smallest_normal]
    rounds, kept = 0, keeping.kept
    while failure := trials.failure((variant := network.variant(kept, substitutes)).graph):
        tried()
        if isinstance(failure, Cramped):
            if not keeping.add(_cramped(network, variant, failure), "headroom", may_overflow):
                trials.excused.update(margin.node for margin in failure.margins)
            continue
        reason: Reason = "fault" if isinstance(failure, Faulted) else "error"
        if isinstance(failure, Faulted):
            added = [_at_fault(network, variant, failure, kept)]
        elif failure.ratio > _FAR_OFF and _mends(network, trials, Choice(kept, substitutes), faint, failure):
            added, reason = faint, "underflow"
        else:
            rounds, faint = rounds + 1, []
            added = _weightiest(network, variant, failure, kept) if rounds <= _MOST_ERROR_ROUNDS else []
        # First order may see nothing, as when rounding changes a decision.
        if not (keeping.add(added, reason, True) or keeping.add([set(network.free)], reason, True)):
            return Choice(kept, {})
    return _given_back(network, trials, Choice(kept, substitutes), keeping.doubtful, tried)


@dataclass
class _Keeping:
    network: Network
    kept: dict[str, Reason] = field(default_factory=dict)
    doubtful: list[set[str]] = field(default_factory=list)
    """The sets of nodes to try doing without, at the end."""

    def add(self, sets: Iterable[set[str]], reason: Reason, doubtful: bool = False) -> bool:
        """Whether any node is new."""
        before, sets = len(self.kept), list(sets)
        named = set().union(*sets)
        for nodes in sets:
            new = (self.network.whole(nodes) & self.network.free) - self.kept.keys()
            self.kept |= {node: reason if node in named else "together" for node in new}
            self.doubtful += [new] if doubtful and new else []
        return len(self.kept) > before


def _out_of_range(network: Network, sizes: Sizes, substitutes: Mapping[str, np.ndarray]) -> Iterator[str]:
    """The tensors that overflow in the format, or that vanish altogether."""
    format = network.format
    for name, size in sizes.largest.items():
        if name in network.flat.graph.weights and name not in substitutes:
            too_large = bool(np.isinf(rounded(np.array(size), format.dtype)))
        else:
            too_large = size > format.largest * _CLEARLY_OVER
        if name not in substitutes and (too_large or 0 < size <= format.smallest_subnormal / 2):
            yield name


def _faint_statistics(network: Network, sizes: Sizes, headroom: float) -> Iterator[str]:
    """The sums of squares that a norm divides by, and that values smaller by the headroom would make subnormal."""
    for node, power in network.roles.sums_of_squares.items():
        for name in network.nodes[node].outputs if node in network.groups else ():
            if sizes.least.get(name, np.inf) / headroom / headroom ** (power - 1) < network.format.smallest_normal:
                yield name


def _cramped(network: Network, variant: Mixed, failure: Cramped) -> Iterator[set[str]]:
    """A result's readers are kept with its node, or a Cast would have to hold it all the same."""
    for margin in failure.margins:
        if margin.node in variant.casts:
            yield network.onward([variant.casts[margin.node]])
        elif margin.node in network.free:
            yield {margin.node} | network.onward(network.nodes[margin.node].outputs if margin.is_result else ())


def _mends(network: Network, trials: Trials, choice: Choice, sets: list[set[str]], failure: Exceeded) -> bool:
    """Whether keeping these nodes too would at least halve the error."""
    if not (more := (network.whole(set().union(*sets)) & network.free) - choice.kept.keys()):
        return False
    after = trials.failure(network.variant({*choice.kept, *more}, choice.substitutes).graph)
    return not isinstance(after, Exceeded) or after.ratio < failure.ratio / 2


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
        if (new := frozenset(network.whole(group) - kept.keys())) and effect.energy:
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
        elif len(units := list(dict.fromkeys(frozenset(network.whole([node])) for node in nodes))) > 1:
            for some in (units[: len(units) // 2], units[len(units) // 2 :]):
                half = sorted(frozenset().union(*some), key=order.__getitem__)
                heapq.heappush(pending, (-network.cost(half), half))
        tried()
    return Choice(kept, choice.substitutes)
