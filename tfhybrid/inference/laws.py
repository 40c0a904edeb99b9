"""The library of closed forms, and the sums and products that the search makes of them.

A parameter's first letter says what it is: `a` and `c` are sizes of the term, `s` is a slope, `K` a
scale of the argument, `m` a place on it, `w` a width, `r` a rate and `h` an exponent. `X` is the
argument's greatest size.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfhybrid.equations.parser import Expression
from tfhybrid.equations.rewriting import argument_names, substituted
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import FUNCTIONS, Call, Name, Number, Tree, names, walk
from tfhybrid.errors import InputError
from tfhybrid.numerics.formula_term import SLOTS

LIBRARY = (
    ("linear", "s*x"),
    ("norton_simon", "s*x*(1 - x/K)"),
    ("emax", "a*x/(K + x)"),
    ("emax", "a/(1 + x/K)"),
    ("hill", "a*(x/K)^h/(1 + (x/K)^h)"),
    ("power", "a*(x/X)^h"),
    ("exponential", "a*exp(r*x)"),
    ("gompertz", "s*x*log(K/max(x, 1e-100))"),
    ("gompertz", "a*log(K/max(x, 1e-100))"),
    ("ramp", "a*max(1 - x/K, 0)"),
    ("ramp", "s*max(x - m, 0)"),
    ("sigmoid", "a*(1 + tanh((x - m)/w))/2"),
    ("sigmoid", "a*(1 - tanh((x - m)/w))/2"),
    ("pulse", "s*x*exp(1 - x/K)"),
)
# With a constant added or a zero imposed, these repeat another entry.
_SAME_WITH_CONSTANT = ("a/(1 + x/K)", "a*(1 - tanh((x - m)/w))/2")
_NEED_POSITIVE = ("emax", "hill", "power", "gompertz")
_SEARCHED = ("linear", "emax", "hill", "power", "exponential", "ramp", "sigmoid")
_OPERATIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in FUNCTIONS},
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "negate": np.negative},
    "min": lambda *parts: functools.reduce(np.minimum, parts),
    "max": lambda *parts: functools.reduce(np.maximum, parts),
    "sqrt": lambda base: np.sqrt(np.maximum(base, 0)),
    "^": lambda base, p: np.where((base > 0) | (p == np.round(p)), np.float_power(base, p), 0),
}


class Law(NamedTuple):
    """A formula in the terms of `FormulaNetwork`, and the names and kinds of its parameters."""

    name: str
    formula: Tree
    parameters: tuple[str, ...]  # of each slot
    arguments: tuple[int, ...]  # which one each parameter concerns
    argument: int = 0  # the one that is `x`
    own: bool = False  # a user's, whose letters say nothing
    fixed: tuple[str, ...] = ()  # parameters that stay 0
    capacity: float | None = None  # the value of `K`, if the equations give it

    def __call__(self, values: Any, points: np.ndarray, size: float) -> np.ndarray:
        """Evaluate at points `[count, arguments]`. Each of the `values` broadcasts with them."""
        variables = {f"p{i}": value for i, value in enumerate(values)} | {"X": size}
        variables |= {f"x{i + 1}": column for i, column in enumerate(points.T)}
        with np.errstate(all="ignore"):
            return (
                evaluate(self.formula, variables | {"x": points[:, self.argument]})
                + 0 * points[:, 0]
            )


def evaluate(tree: Tree, variables: Mapping[str, Any]) -> Any:
    if isinstance(tree, Number):
        return tree.value
    if isinstance(tree, Name):
        return variables[tree.name]
    return _OPERATIONS[tree.name](*(evaluate(part, variables) for part in tree.arguments))


def library(positive: np.ndarray, zero: bool) -> Iterator[Law]:
    """Yield each law in each argument, without a constant and, unless it has a `zero`, with one."""
    if not zero:
        yield _law("constant", "c")
    for (name, text), argument in itertools.product(LIBRARY, range(len(positive))):
        if positive[argument] or name not in _NEED_POSITIVE:
            law = _law(name, f"c + {text}")
            law = law._replace(argument=argument, arguments=(argument,) * len(law.parameters))
            repeats = text in _SAME_WITH_CONSTANT
            yield from [law._replace(fixed=("c",))] * (not (zero and repeats))
            yield from [law] * (not (zero or repeats))


def norton_simon(system: System, term: str) -> Iterator[Law]:
    """Yield a kill in proportion to the growth, if that is logistic with a known capacity."""
    numbers = {name: Number(value) for name, value in system.known.items()}
    law = _law("norton_simon", f"c + {dict(LIBRARY)['norton_simon']}")._replace(fixed=("c",))
    for index, x in enumerate(substituted(a, numbers) for a in system.calls(term)[0].arguments):
        for tree in (n for rate in system.rates.values() for n in walk(substituted(rate, numbers))):
            match tree:
                case Call("-", (Number(1.0), Call("/", (share, Number(capacity))))) if share == x:
                    pass
                case Call("-", (Number(1.0), share)) if share == x:
                    capacity = 1.0
                case _:
                    continue
            yield law._replace(argument=index, arguments=(index,) * 3, capacity=capacity)


def library_formulas() -> tuple[Tree, ...]:
    """Return every formula of the library, so that its program does not depend on the data."""
    return tuple(dict.fromkeys(law.formula for law in library(np.ones(1, bool), False)))


def combinations(positive: np.ndarray, sizes: np.ndarray, zero: bool) -> Iterator[Law]:
    """Yield the sums and the products of two simple laws."""
    simple = [
        (name, text, argument)
        for argument in range(len(positive))
        for name, text in LIBRARY
        if name in _SEARCHED and (positive[argument] or name not in _NEED_POSITIVE)
    ]

    def part(text: str, argument: int, suffix: int, unit: bool = False) -> Tree:
        tree = _parsed(text)
        values: dict[str, Tree] = {k: Name(f"{k}{suffix}") for k in names(tree)}
        values |= {"x": Name(f"x{argument + 1}"), "X": Number(float(f"{sizes[argument]:.3g}"))}
        if unit:
            values |= {"a": Number(1.0), "s": Number(float(f"{1 / sizes[argument]:.3g}"))}
        return substituted(tree, values)

    for (name, text, i), (other, other_text, j) in itertools.combinations_with_replacement(
        simple, 2
    ):
        trees = [
            ("+", _join("+", part(text, i, 1), part(other_text, j, 2))),
            ("*", _join("*", part(text, i, 1), part(other_text, j, 2, unit=True))),
        ]
        for sign, tree in trees:
            law = _law(f"{name} {sign} {other}", _join("+", Name("c"), tree))
            law = law._replace(arguments=tuple(j if k[1:] == "2" else i for k in law.parameters))
            yield from [law._replace(fixed=("c",)), *[law] * (not zero)]


def users(name: str, text: str, arity: int) -> Law:
    """Return a user's candidate, in which every name but the arguments is a parameter."""
    if not isinstance(text, str):
        raise InputError(f"A candidate is a formula as text, got {text!r:.80}.")
    expression = Expression(f"the candidate {name}", text)
    tree, arguments = expression.parse(), argument_names(arity)
    for part in walk(tree):
        if isinstance(part, Call) and not part.operator:
            if part.hidden or len(part.arguments) != (
                FUNCTIONS[part.name] or max(len(part.arguments), 2)
            ):
                raise expression.error(part.position, f"there is no such function {part.name!r}.")
        elif isinstance(part, Name) and part.name in {"x", "x1", "x2", "t"} - set(arguments):
            raise expression.error(
                part.position, f"the arguments are called {', '.join(arguments)}."
            )
    if len(names(tree) - set(arguments)) > SLOTS:
        raise expression.error(0, f"a candidate can have at most {SLOTS} parameters.")
    return _law(name, tree, arguments)._replace(own=True)


def _law(name: str, formula: str | Tree, known: Any = ("x", "x1", "x2", "X")) -> Law:
    tree = _parsed(formula) if isinstance(formula, str) else formula
    found = (part.name for part in walk(tree) if isinstance(part, Name) and part.name not in known)
    parameters = tuple(dict.fromkeys(found))
    slots = {k: Name(f"p{i}") for i, k in enumerate(parameters)}
    return Law(name, substituted(tree, slots), parameters, (0,) * len(parameters))


@functools.cache
def _parsed(text: str) -> Tree:
    return Expression("a law", text).parse()


def _join(operator: str, left: Tree, right: Tree) -> Tree:
    return Call(operator, (left, right), operator=True)
