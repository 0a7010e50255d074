"""What a profile allows a fused operator that takes another formula, written into the program as more steps.

A member may skip any rounding, so it can run a node's own steps exactly. Another formula is then held by letting the
result be off by that formula's whole error: y + ε × size, where ε is a constant that is 0 in the reals and anything up
to its `spread` in a member. The size is computed from the node's operands, and overflows wherever the formula may.
So every analysis and checker prices these freedoms with its own arithmetic, and needs only a rule for `spread`.

Like a function's ulps, these allowances are part of what a profile means. Each docstring says why its formula fits.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from nnbounds.ir.allowances import norms, products, steps
from nnbounds.ir.allowances.site import Node, Rule, Site
from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import ATTENTIONS, OPERATOR_LISTS, Profile

_RULES: tuple[tuple[str, Rule, Collection[str] | None], ...] = (
    ("variance", norms.one_pass, None),
    ("one_pass_norms", norms.one_pass_if_listed, None),
    ("folded_norms", norms.folded, None),
    ("running_window", norms.running_window, ("LRN",)),
    ("any_addend", products.joined_addend, ("Gemm", "FusedGemm", "Conv", "FusedConv", "ConvTranspose", "MatMulNBits")),
    ("late_scale", products.scaled_last, ATTENTIONS),
    ("late_scale", products.unscaled_scores, ATTENTIONS),
    ("finite_masks", products.finite_mask, ATTENTIONS),
    ("flash_attention", products.flash, ATTENTIONS),
    ("late_scale", steps.divided_last, steps.LAST_DIVISORS),
    ("plain_log_sums", steps.plain_log_sum, ("Softplus", "ReduceLogSumExp")),
    ("stepped_range", steps.stepped_range, ("Range",)),
    ("any_order", steps.reordered_sum, None),
    ("any_order", steps.reordered_product, None),
    ("half_steps", steps.in_half, None),
)
"""Each with the setting that turns it on, and its operators. None means those that the setting lists, or else all."""
_ADDED_PARAMETERS = ("spread", "reason", "split")


def with_allowances(program: Program, profile: Profile) -> Program:
    """For a lowered program, stacked or not. Its variables and its real meaning stay, and it must not be copied by a
    `Builder` afterwards. A matrix product whose sums may be split gets the parameter `split`."""
    widened = list(_widened(program, profile))
    if not any(settings for _, settings in widened):
        return program
    return replace(program, bindings=tuple(step for bindings, _ in widened for step in bindings))


def without_leeway(program: Program) -> Program:
    """For a result of `with_allowances`: the same variables, with every ε at 0. It can be copied and run."""

    def plain(step: Binding) -> Binding:
        return replace(step, params={key: x for key, x in step.params.items() if key not in _ADDED_PARAMETERS})

    return replace(program, bindings=tuple(map(plain, program.bindings)))


def settings_met(program: Program, profile: Profile) -> list[str]:
    """The settings for which `with_allowances` changes the program."""
    return list(dict.fromkeys(name for _, settings in _widened(program, profile) for name in settings))


def _rules_for(profile: Profile, op_type: str) -> list[tuple[str, Rule]]:
    rules = []
    for name, rule, operators in _RULES:
        setting = getattr(profile, name)
        is_on = op_type in setting if name in OPERATOR_LISTS else setting in (True, "one-pass")
        if is_on and (operators is None or op_type in operators):
            rules.append((name, rule))
    return rules


def _widened(program: Program, profile: Profile) -> Iterator[tuple[list[Binding], list[str]]]:
    """For each binding, those that take its place, and the settings that they are for."""
    nodes = _nodes(program)
    rules = {op_type: _rules_for(profile, op_type) for op_type in {source.op_type for source in nodes}}
    for binding in program.bindings:
        if binding.params.keys() & {"beyond", "leeway"} and not profile.rounds_as_written:
            yield _as_marked(binding), ["quantised_products"]
            continue
        var, own = binding.var, rules[binding.source.op_type]
        computes = is_float(var.dtype) and not binding.primitive.movement and all(var.shape)
        if not computes or not (own or binding.op == "matmul"):
            yield [binding], []
            continue
        first, met = Var(var.dtype, var.shape), []
        site = Site(program, profile, nodes[binding.source], binding, Builder(), first)
        site.b.source = binding.source
        for name, rule in own:
            if added := rule(site):
                site = replace(site, result=added)
                met.append(name)
        if split := products.split_of(site):
            binding = replace(binding, params={**binding.params, "split": split})
            met.append("split_sums")
        *earlier, last = replace(binding, var=first), *site.b.bindings
        yield [*earlier, replace(last, var=var)], met


def _as_marked(marked: Binding) -> list[Binding]:
    """A member may give anything for values that ir/quantised.py marks as beyond profiles, or use their leeway."""
    var, source = marked.var, marked.source
    anything = Var(var.dtype, var.shape if "leeway" in marked.params else (1,) * var.rank)
    params = {"value": np.zeros(anything.sizes, var.dtype), "spread": marked.params.get("leeway", math.inf)}
    if "beyond" in marked.params:
        params["reason"] = marked.params["beyond"]
    return [
        Binding(anything, "constant", (), params, source),
        Binding(var, "add", (*marked.args, anything), {}, source),
    ]


def _nodes(program: Program) -> dict[Source, Node]:
    grouped: dict[Source, list[Binding]] = defaultdict(list)
    for binding in program.bindings:
        grouped[binding.source].append(binding)
    nodes = {}
    for source, own in grouped.items():
        narrowed = (step.var.dtype for step in own if step.op == "cast" and step.var.dtype.itemsize == 2)
        nodes[source] = Node(own, next((FORMATS[dtype] for dtype in narrowed if is_float(dtype)), None))
    return nodes
