"""Laws as the language composes them: families, mixtures, conditionals and point masses."""

from __future__ import annotations

import math

import numpy as np

from fgdsl.distributions.families import (
    FAMILIES,
    POSITIVE,
    POSITIVE_COUNT,
    PROBABILITY,
    Rule,
    between,
    is_count,
    only_if,
)
from fgdsl.distributions.logarithm import log_of
from fgdsl.distributions.truncation import Truncation
from fgdsl.errors import UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import CHUNK, branch_taken, evaluate, expand
from fgdsl.ir.expr import Expr, op
from fgdsl.ir.frame import Frame
from fgdsl.ir.signatures import LAWS
from fgdsl.ir.store import Store


def log_density(law: Expr, x: Expr) -> Expr:
    """Where a law has both fixed atoms and a density, a value on an atom counts as the atom."""
    atoms = [leaf for leaf in leaves(law) if isinstance(leaf, ex.Const)]

    def visit(law: Expr) -> Expr:
        if isinstance(law, ex.Cond | ex.Pick) and ex.is_law(law):
            return law.with_args((law.args[0], *map(visit, law.args[1:])))
        if not isinstance(law, ex.Law):
            return op("log", op("close", x, law))
        match law.family:
            case "Real":
                return ex.ZERO
            case "Set":
                return op("log", sum((op("==", x, value) for value in law.args), ex.ZERO))
            case "Range":
                return only_if(_is_position(x - law.args[0], law.args[1] - law.args[0]), ex.ZERO)
            case "Categorical":
                weights = weights_of(law)
                chosen = log_of(weights.entry(x), law.span)
                return only_if(_is_position(x, length_of(weights)), chosen)
            case "Mixture":
                weights = weights_of(law)
                term = log_of(weights.body, law.span) + visit(component_of(law, weights))
                return ex.Reduce("logsumexp", args=(weights.axis, term))
            case "Truncated":
                inner, truncation, args = truncation_of(law)
                density = visit(inner) - _log_mass(law, truncation, args)
                return only_if(between(x, *args[:2]), density)
        family = FAMILIES[law.family]
        density = _guarded(law, family.log_density(x, *law.args))
        for atom in [] if family.discrete else atoms:
            density = ex.cond(op("==", x, atom), ex.IMPOSSIBLE, density)
        return density

    return visit(law)


def moments(law: Expr) -> tuple[Expr, Expr]:
    """The mean and the variance."""
    if isinstance(law, ex.Cond | ex.Pick) and ex.is_law(law):
        means, variances = zip(*map(moments, law.args[1:]), strict=True)
        return law.with_args((law.args[0], *means)), law.with_args((law.args[0], *variances))
    if not isinstance(law, ex.Law):
        return law, ex.ZERO
    match law.family:
        case "Real":
            return ex.as_expr(math.nan), ex.as_expr(math.inf)
        case "Set":
            mean = sum(law.args, ex.ZERO) / len(law.args)
            return mean, sum(((value - mean) ** 2 for value in law.args), ex.ZERO) / len(law.args)
        case "Range":
            start, stop = law.args
            return (start + stop - 1) / 2, ((stop - start) ** 2 - 1) / 12
        case "Truncated":
            _, truncation, args = truncation_of(law)
            return ex.Apply(truncation.mean, args=args), ex.Apply(truncation.variance, args=args)
        case family if family in FAMILIES:
            return FAMILIES[family].moments(*law.args)
    weights = weights_of(law)
    part_mean, part_variance = moments(component_of(law, weights))
    mean = ex.rename_bound(ex.Reduce("sum", args=(weights.axis, weights.body * part_mean)))
    spread = weights.body * (part_variance + op("abs", part_mean - mean) ** 2)
    return mean, ex.Reduce("sum", args=(weights.axis, spread))


def sample(store: Store, law: Expr, frame: Frame, rng: np.random.Generator) -> np.ndarray:
    """One draw for each row."""
    if not ex.is_law(law) or frame.size == 0:
        return evaluate(store, law, frame)
    if not isinstance(law, ex.Law):
        taken = np.broadcast_to(branch_taken(store, law, frame.extend({})), frame.size)
        values = np.empty(frame.size)
        for branch in np.flatnonzero(np.bincount(taken)):
            rows = np.flatnonzero(taken == branch)
            part = sample(store, law.args[1 + branch], frame.select(rows), rng)
            values = values.astype(np.result_type(values, part), copy=False)
            values[rows] = part
        return values
    if law.family in FAMILIES:
        _check(store, _guarded(law, ex.ZERO), frame)
        values = FAMILIES[law.family].draw(rng, *(evaluate(store, a, frame) for a in law.args))
        return values.astype(np.result_type(values, float), copy=False)
    if law.family == "Truncated":
        inner, truncation, args = truncation_of(law)
        _check(store, _guarded(inner, _log_mass(law, truncation, args)), frame)
        level = ex.Index("level")
        quantile = ex.Apply(truncation.quantile, args=(level, *args))
        return evaluate(store, quantile, frame.extend({level: rng.random(frame.size)}))
    if law.family == "Set":
        chosen = ex.Index("k")
        frame = frame.extend({chosen: rng.integers(len(law.args), size=frame.size)})
        return evaluate(store, ex.Pick(args=(chosen, *law.args)), frame)
    if law.family == "Range":
        _check(
            store,
            _checked(law, "the number of values", POSITIVE_COUNT, law.args[1] - law.args[0]),
            frame,
        )
        start, stop = (evaluate(store, bound, frame) for bound in law.args)
        return start + np.floor(rng.random(frame.size) * (stop - start))
    if law.family == "Real":
        raise UnsupportedError(
            "a flat weight on `real` cannot be drawn", law.span, "give `--truth`"
        )
    weights = weights_of(law)
    choices = _choose(store, weights, frame, rng)
    return sample(
        store, component_of(law, weights), frame.extend({weights.axis.binds[0]: choices}), rng
    )


def _is_position(x: Expr, length: Expr) -> Expr:
    return op("and", is_count(x), op("<", x, length))


def _check(store: Store, requirement: Expr, frame: Frame) -> None:
    evaluate(store, requirement, frame if requirement.indices else frame.select(slice(1)))


def _log_mass(law: ex.Law, truncation: Truncation, args: tuple[Expr, ...]) -> Expr:
    log_mass = ex.Apply(truncation.log_mass, args=args)
    holds = op(">", log_mass, -math.inf)
    message = "`Truncated` needs some probability between `lo` and `hi`"
    return ex.Checked(args=(log_mass, ex.Require(message, args=(holds, ex.ZERO), span=law.span)))


def leaves(law: Expr) -> list[Expr]:
    """The plain laws and point masses that a law chooses among."""
    if isinstance(law, ex.Cond | ex.Pick):
        return [leaf for branch in law.args[1:] for leaf in leaves(branch)]
    if isinstance(law, ex.Law) and law.family == "Truncated":
        return leaves(law.args[0])
    if isinstance(law, ex.Law) and law.family == "Mixture":
        return leaves(law.args[1].args[1])
    return [law]


def _checked(law: ex.Law, name: str, rule: Rule, value: Expr) -> Expr:
    """`name` is an argument, or a phrase about the arguments."""
    subject = name if name.startswith(("the ", "each ")) else f"`{name}`"
    message = f"{subject} of `{law.family}` must be {rule[0]}"
    return ex.Require(message, args=(rule[1](value), value), span=law.span)


def _guarded(law: ex.Law, result: Expr) -> Expr:
    """`result`, after checking the arguments of a scalar family."""
    rules = FAMILIES[law.family].rules
    checks = [_checked(law, *each) for each in zip(LAWS[law.family], rules, law.args, strict=True)]
    if law.family == "Uniform":
        checks.append(_checked(law, "hi - lo", POSITIVE, law.args[1] - law.args[0]))
    return ex.Checked(args=(result, *checks))


def weights_of(law: ex.Law) -> ex.Reduce:
    """The probabilities of a Categorical or a Mixture, checked."""
    listed = law.args[0]
    assert isinstance(listed, ex.Reduce)
    total = ex.rename_bound(ex.Reduce("sum", args=listed.args))
    sums_to_one: Rule = "1", lambda x: op("<", op("abs", x - 1), 1e-6)
    checks = (
        _checked(law, "each weight", PROBABILITY, listed.body),
        _checked(law, "the total weight", sums_to_one, total),
    )
    return listed.with_args((listed.axis, ex.Checked(args=(listed.body, *checks))))


def length_of(listed: ex.Reduce) -> Expr:
    return listed.axis.args[1]


def component_of(law: ex.Law, weights: ex.Reduce) -> Expr:
    """The law that goes with each weight, in terms of the weights' index."""
    (index,) = weights.axis.binds
    components = law.args[-1]
    assert isinstance(components, ex.Reduce)
    return index if law.family == "Categorical" else components.entry(index)


def _choose(store: Store, weights: ex.Reduce, frame: Frame, rng: np.random.Generator) -> np.ndarray:
    count = store.size(length_of(weights))
    shared = not weights.indices
    weight, each_check, total_check = weights.body.args
    _check(store, total_check, frame)  # Once a row, where the weights would check once an entry.
    weight = ex.Checked(args=(weight, each_check))
    chosen = np.empty(frame.size, np.int64)
    for rows, chunk in frame.chunks(frame.size if shared else CHUNK // count + 1):
        entries = expand(store, weights.axis, chunk.select(slice(1)) if shared else chunk)[0]
        cumulative = evaluate(store, weight, entries).reshape(-1, count).cumsum(axis=1)
        levels = rng.random(chunk.size) * cumulative[:, -1]
        if shared:
            chosen[rows] = np.searchsorted(cumulative[0], levels, side="right")
        else:
            chosen[rows] = (cumulative <= levels[:, None]).sum(axis=1)
    return chosen


def truncation_of(law: ex.Law) -> tuple[ex.Law, Truncation, tuple[Expr, ...]]:
    inner, lo, hi = law.args
    if not (
        isinstance(inner, ex.Law) and inner.family in FAMILIES and FAMILIES[inner.family].in_scipy
    ):
        names = ", ".join(name for name, family in FAMILIES.items() if family.in_scipy)
        raise UnsupportedError("this law cannot be truncated", law.span, f"truncate one of {names}")
    hi = ex.Checked(
        args=(hi, _checked(law, "hi - lo", ("zero or more", lambda w: op(">=", w, 0)), hi - lo))
    )
    return inner, Truncation(FAMILIES[inner.family]), (lo, hi, *inner.args)
