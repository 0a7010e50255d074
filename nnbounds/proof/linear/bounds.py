"""Relaxing a lowered program over boxes, step by step. A step that is not linear has its operands tightened first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.kinks import kinks
from nnbounds.ir.patterns import Bias, biases_first, biases_of, fault_rules, patterns, rearranged, softmax_at
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.exact import integer_limits
from nnbounds.proof.linear import moves, prices
from nnbounds.proof.linear.curves import curve, curve_ends, is_curve
from nnbounds.proof.linear.ends import Ends, product_above, sum_above
from nnbounds.proof.linear.forms import Forms
from nnbounds.proof.linear.integers import QUICK, Integers
from nnbounds.proof.linear.relaxations import RELAXATIONS, NoRule, Relaxation, Step, lead, products_by_signs, triangle
from nnbounds.proof.linear.softmax import Softmax
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile


class Bounds:
    """For every member of a profile, or with None for the real meaning. Raises `NoRule` at a step that has none.

    The program must have its fixed integers as constants. If `with_reals`, each step's ends hold its real value too:
    only constants need widening for that, since an error may be 0. A softmax is then taken step by step.
    """

    def __init__(
        self,
        program: Program,
        profile: Profile | None,
        deadline: Deadline,
        recording: bool = False,
        with_reals: bool = False,
    ) -> None:
        self.program = program = with_allowances(program, profile) if profile else program
        self.profile, self.deadline, self.recording = profile, deadline, recording
        self.stored = fault_rules(program).stored
        self.with_reals = with_reals
        self.softmax_of: dict[Var, Var] = {}
        """The steps of each whole softmax, with its scores."""
        for step in () if with_reals else program.bindings:
            if found := softmax_at(program, step):
                self.softmax_of |= dict.fromkeys((*found[1], step.var), found[0])
        self.online = {
            var
            for var in (rearranged(program, profile) if profile else ())
            if program.definition[var].primitive.library
        }
        self.kinks: dict[Var, slice] = {}
        """For each, the bits of a node's row that are its choices: one for each element."""
        self.choices = 0
        for step in kinks(program):
            self.kinks[step.var] = slice(self.choices, self.choices + math.prod(step.var.sizes))
            self.choices = self.kinks[step.var].stop
        self.kept = dict.fromkeys(arg for step in kinks(program) for arg in step.args if arg in program.varying)
        joining = profile and not profile.rounds_as_written
        products = [b for b in program.bindings if joining and b.op == "matmul" and is_float(b.var.dtype)]
        self.biases = {b.var: biases_of(program, b) for b in products}
        self.shared: dict[Var, list[Bias]] = {}
        """By their additions, the biases whose products have other readers."""
        for bias in (bias for own in self.biases.values() for bias in own):
            if not bias.exclusive or any(step.var in program.outputs.values() for step in bias.path):
                self.shared.setdefault(bias.addition.var, []).append(bias)
        self.places: dict[Var, np.ndarray] = {}
        self.masks: dict[Var, np.ndarray] = {}
        self.errors: dict[Var, np.ndarray] = {}
        constants = Relaxed(self, Forms(QUICK, 1, None))
        ordered = biases_first(program, patterns(program, self.stored), self.stored)
        constants.run([step for step in ordered if step.var not in program.varying])
        if constants.lost.any():
            raise NoRule("a step on constants may overflow")
        self.constants, self.masks, self.errors = constants.forms.ends, constants.masks, constants.errors

    def over(
        self,
        inputs: Mapping[str, Ends],
        choices: np.ndarray | None = None,
        within: Mapping[Var, Ends] | None = None,
        integers: Integers = QUICK,
    ) -> Relaxed:
        """`choices` has a row of bits for each box. `within` is the `kept` of boxes that hold these, row by row."""
        count = max((len(x.lower) for x in inputs.values()), default=1)
        relaxed = Relaxed(self, Forms(integers, count, self.constants), inputs, choices, within or {})
        relaxed.forms.events = [] if self.recording else None
        relaxed.run([step for step in self.program.bindings if step.var in self.program.varying])
        return relaxed


@dataclass(eq=False)
class Relaxed:
    """What holds of a program in each of some boxes, but for those that are `lost`."""

    bounds: Bounds
    forms: Forms
    inputs: Mapping[str, Ends] = field(default_factory=dict)
    choices: np.ndarray | None = None
    within: Mapping[Var, Ends] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.program, self.profile, self.ends = self.bounds.program, self.bounds.profile, self.forms.ends
        self.errors, self.masks = dict(self.bounds.errors), dict(self.bounds.masks)
        """Where a tensor is minus infinity in every run, its ends and its node are those of a finite stand-in."""
        self._softmaxes: dict[Var, Softmax] = {}
        self.kept: dict[Var, Ends] = {}
        """The ends of the operands of kinks. They hold in every part of the box, and are infinite if it was lost."""
        self._tightened: set[Var] = set()

    @property
    def lost(self) -> np.ndarray:
        """The boxes in which a fault is not ruled out."""
        return self.forms.lost

    def run(self, steps: Sequence[Binding]) -> None:
        for binding in steps:
            self.bounds.deadline.require_time()
            try:
                with np.errstate(all="ignore"):
                    self._relax(binding)
            except OverflowError:
                raise NoRule(f"at {binding.source}, a bound is beyond float64") from None
            except NoRule as error:
                raise NoRule(f"at {binding.source}, {error}") from None

    def _relax(self, binding: Binding) -> None:
        var, primitive, forms = binding.var, binding.primitive, self.forms
        if not all(var.sizes) or not binding.terms:
            forms.level(var, Ends.at(0.0), followed=False)
        elif binding.op == "input":
            given = self.inputs[binding.params["name"]]
            flushes = self.profile and is_float(var.dtype)
            forms.level(
                var, prices.flushed(given, FORMATS[var.dtype], self.profile) if flushes and self.profile else given
            )
        elif primitive.source or (var in self.bounds.stored and not primitive.movement):
            self._hold(binding)
        elif primitive.movement:
            self._move(binding)
        elif var in self.bounds.softmax_of:
            self._in_softmax(binding)
        elif var in self.bounds.online:
            raise NoRule("an online softmax has no rule")
        else:
            self._compute(binding)
        if var not in self.bounds.softmax_of and any(arg in self.masks for arg in binding.args):
            self._carry_mask(binding)
        if var in self.masks and (self.bounds.with_reals or var in self.program.outputs.values()):
            raise NoRule("it holds minus infinity")
        if known := self.within.get(var):
            self.ends[var] = self.ends[var].within(known.lower, known.upper).where(self._alive(var), self.ends[var])
            forms.record(var)

    def _hold(self, binding: Binding) -> None:
        ends, mask = moves.stored(binding, self._operands(binding), self.profile)
        for x in self._operands(binding) if self.bounds.with_reals else ():
            ends = Ends(np.minimum(ends.lower, x.lower), np.maximum(ends.upper, x.upper))
        self.forms.level(binding.var, ends, followed=False)
        self._mask(binding.var, mask)

    def _mask(self, var: Var, more: np.ndarray) -> None:
        if more.any():
            self.masks[var] = np.broadcast_to(more, (len(more), *var.sizes)) | self.masks.get(var, False)

    def _mask_of(self, var: Var) -> np.ndarray:
        return self.masks.get(var, np.broadcast_to(False, (1, *var.sizes)))

    def _carry_mask(self, binding: Binding) -> None:
        masks, at = [self._mask_of(arg) for arg in binding.args], self.bounds.places.get(binding.var)
        mask, is_open = moves.carried_mask(binding, masks, self.ends[binding.args[0]], at)
        self.forms.lost |= is_open.reshape(len(is_open), -1).any(1)
        self._mask(binding.var, mask)

    def _in_softmax(self, binding: Binding) -> None:
        """Only its last step has an error: that of the whole."""
        scores, primitive, profile = self.bounds.softmax_of[binding.var], binding.primitive, self.profile
        if primitive.selecting or primitive.library:
            self.tighten(binding.args[0])
        if scores not in self._softmaxes:
            self._softmaxes[scores] = Softmax(self.ends[scores], mask := self._mask_of(scores))
            self.forms.lost |= mask.all(-1).reshape(len(mask), -1).any(1)
        softmax, error = self._softmaxes[scores], np.zeros(())
        if profile and profile.fails_at_masked_start(binding.source.op_type) and softmax.mask[..., 0].any():
            raise NoRule("a row may start with a mask")
        relaxation = softmax.relaxation(self._step(binding), *self._operands(binding))
        ends = relaxation.ends
        if profile and binding.op == "div":
            error = softmax.error(binding, ends.upper, profile)
            ends = ends.widened(error).within(0, np.inf)
        self.forms.sloped(binding, relaxation, ends, error)

    def _alive(self, var: Var) -> np.ndarray:
        return ~self.lost.reshape(-1, *(1,) * var.rank)

    def _operands(self, binding: Binding) -> list[Ends]:
        return [self.ends[arg] for arg in binding.args]

    def _move(self, binding: Binding) -> None:
        var, looks_up = binding.var, binding.op == "gather"
        if looks_up and binding.args[1] in self.program.varying:
            self.forms.level(var, moves.looked_up(binding, *self._operands(binding)))
            return
        if binding.op != "reshape" and var not in self.bounds.places:
            self.bounds.places[var] = moves.places(binding, self.ends[binding.args[1]] if looks_up else None)
        self.forms.moved(var, binding.args[:1] if looks_up else binding.args, self.bounds.places.get(var))

    def _step(self, binding: Binding) -> Step:
        var, choice = binding.var, None
        if var in self.bounds.kinks and self.choices is not None:
            choice = self.choices[:, self.bounds.kinks[var]].reshape(-1, *var.sizes)
        return Step(binding, [arg in self.forms.nodes for arg in binding.args], self.forms.integers, choice)

    def _compute(self, binding: Binding) -> None:
        forms = self.forms
        self._tighten_operands(binding)
        step, operands = self._step(binding), self._operands(binding)
        if binding.op == "matmul":
            exact = forms.product_ends(*operands)
            if all(x.lower is not x.upper for x in operands):
                exact = exact.within(*products_by_signs(forms.integers, *operands))
            forms.product(binding, *self._rounded(binding, exact, operands))
        elif binding.op == "cumsum":
            if self.bounds.recording:
                raise NoRule("partial sums are not exported")
            last, relaxation = partial_sums(forms, binding)
            forms.sloped(last, relaxation, *self._rounded(binding, relaxation.ends, operands))
        else:
            rule = curve if is_curve(binding, step.varying) else RELAXATIONS.get(binding.op)
            if rule is None:
                raise NoRule(f"{binding.op} of integers has no rule")
            relaxation = rule(step, *operands)
            forms.sloped(binding, relaxation, *self._rounded(binding, relaxation.ends, operands))

    def priced_again(self, binding: Binding) -> tuple[Ends, np.ndarray]:
        """For a source or an elementwise step: the ends of its exact result, and its error, by the ends known now."""
        assert self.profile
        step, operands = self._step(binding), self._operands(binding)
        if binding.primitive.source:
            return self.ends[binding.var], prices.of_sources(binding, self.ends[binding.var], self.profile)
        if is_curve(binding, step.varying):
            exact = curve_ends(binding, *operands)
        else:
            exact = RELAXATIONS[binding.op](step, *operands).ends
        return exact, self._rounded(binding, exact, operands)[1]

    def _rounded(self, binding: Binding, exact: Ends, operands: Sequence[Ends]) -> tuple[Ends, np.ndarray]:
        """The ends of a member's result, and how far it may be from the exact one."""
        var, profile = binding.var, self.profile
        if not is_float(var.dtype):
            least, most = integer_limits(var.dtype)
            whole = Ends(np.ceil(exact.lower), np.floor(exact.upper))
            return whole.unless((whole.lower < max(least, -(2**53))) | (whole.upper > min(most, 2**53))), np.zeros(())
        if profile is None:
            return exact, np.zeros(())
        if binding.primitive.accumulating:
            error = prices.of_sums(binding, operands, self._bias_size(var), profile, self.forms.integers)
            ends = exact.widened(error)
            if not binding.primitive.multiplying:
                ends = ends.within(np.where((operands[0].lower >= 0).all(-1, keepdims=True), 0, -np.inf), np.inf)
        else:
            ends, error = prices.of_elements(binding, exact, operands, profile)
        for apart in self._apart(var):
            ends, error = ends.widened(apart), sum_above(error, apart)
        self.errors[var] = error
        return ends.unless(~np.isfinite(error)), error

    def _bias_size(self, product: Var) -> np.ndarray | None:
        """The whole error of a sum that a bias joins is put on the product. The addition then adds the bias's value."""
        size = None
        for bias in self.bounds.biases.get(product, ()):
            if bias.constant not in self.ends:
                raise NoRule("its bias is not known before it")
            own = self.ends[bias.constant].mag
            if bias.exclusive:
                own = np.broadcast_to(own, (1, *bias.addition.var.sizes)).reshape(1, *product.sizes)
            else:
                own = np.asarray(own.max(initial=0))
            size = own if size is None else np.maximum(size, own)
        return size

    def _apart(self, addition: Var) -> Iterator[np.ndarray]:
        """A sum that is taken afresh with its bias has an error of its own, and not those that other readers see."""
        for bias in self.bounds.shared.get(addition, ()):
            for step in (step for step in bias.path if step.var in self.errors or step is bias.path[0]):
                if step.var not in self.errors:
                    raise NoRule("a bias may join a product of constants")
                error = np.broadcast_to(self.errors[step.var], (self.forms.count, *step.var.sizes))
                yield product_above(error.reshape(-1, *bias.path[-1].var.sizes), 2.0 if step is bias.path[0] else 1.0)

    def _tighten_operands(self, binding: Binding) -> None:
        """Those of a kink only where it is open which of them wins."""
        primitive, varying = binding.primitive, [arg in self.forms.nodes for arg in binding.args]
        scales = (primitive.multiplying and not all(varying[:2])) or (binding.op == "div" and not varying[1])
        if (primitive.linear and is_float(binding.var.dtype)) or scales:
            return
        for arg in (arg for arg in binding.args if arg in self.forms.nodes):
            if binding.var in self.bounds.kinks and arg.sizes == binding.var.sizes:
                d = lead(binding, *self._operands(binding))
                self.tighten(arg, (d.lower < 0) & (d.upper > 0))
            else:
                self.tighten(arg)
            if arg in self.bounds.kept:
                self.kept[arg] = self.ends[arg].unless(~self._alive(arg))

    def tighten(self, var: Var, wanted: np.ndarray | None = None) -> None:
        """Narrow the ends of these elements, or of all, by substituting backwards."""
        if var in self._tightened or var not in self.forms.nodes:
            return
        if wanted is None:
            self._tightened.add(var)
            wanted = self.ends[var].lower < self.ends[var].upper
        self.forms.tighten(var, wanted & self._alive(var), self.bounds.deadline)


def partial_sums(forms: Forms, running: Binding) -> tuple[Binding, Relaxation]:
    """They are a product with a triangle of ones. That is made here, and the step that is given back only copies it."""
    var, count = running.var, running.terms
    rows, sums = (Var(var.dtype, (math.prod(var.sizes) // count, count)) for _ in range(2))
    ones, result = Var(var.dtype, (count, count)), replace(var)
    forms.level(ones, Ends.at(triangle(running)), followed=False)
    forms.moved(rows, running.args, None)
    ends = forms.product_ends(forms.ends[rows], forms.ends[ones])
    forms.product(replace(running, var=sums, op="matmul", args=(rows, ones)), ends, np.zeros(()))
    forms.moved(result, [sums], None)
    return replace(running, op="cast", args=(result,)), Relaxation.parallel(forms.ends[result], (1.0,))
