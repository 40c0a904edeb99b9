"""A description with its expressions parsed and every name checked."""

import functools
import graphlib
from collections.abc import Collection, Iterable

from tfhybrid.data.columns import TABLE_COLUMNS, Schema
from tfhybrid.equations.description import Description, ParameterSpec
from tfhybrid.equations.parser import NAME, Expression
from tfhybrid.equations.tree import FUNCTIONS, Call, Name, Tree, hidden_calls, names, walk
from tfhybrid.errors import InputError, listing, suggest


class System:
    """The checked equations of a model.

    Attributes:
        states, inputs: Names, in the order that tensors use.
        outputs: The states, then the observed columns.
        known, fitted: Parameter to its number, or to its `ParameterSpec`.
        rates, observed, initial: Name to syntax tree; `initial` is in the order of evaluation.
        free: The states that have no `initial`.
        arity: Hidden term to its number of arguments.
    """

    spatial = False
    coordinates: tuple[str, ...] = ("t",)
    _reserved = frozenset({"t", *FUNCTIONS, *TABLE_COLUMNS})

    def __init__(self, description: Description) -> None:
        self.description = description
        self.states = tuple(description.equations)
        self.inputs = tuple(description.inputs)
        self.outputs = (*self.states, *description.observed)
        self.free = tuple(state for state in self.states if state not in description.initial)
        parameters = description.parameters.items()
        self.known = {k: v for k, v in parameters if not isinstance(v, ParameterSpec)}
        self.fitted = {k: v for k, v in parameters if isinstance(v, ParameterSpec)}
        self.varying = tuple(name for name, spec in self.fitted.items() if spec.per_experiment)
        self._variables = (*self.coordinates, *self.states, *description.parameters, *self.inputs)
        self._check_declarations()
        check_keys("initial", description.initial, self.states, "a state")
        check_keys("noise", description.noise, self.outputs, "a state or an observed column")

        self.arity: dict[str, int] = {}
        self.rates = self._parse("the equation for", description.equations.items())
        self.observed = self._parse("the observed column", description.observed.items())
        self.initial = _in_order(self._parse("the initial value of", description.initial.items()))
        self._parse_rest()
        self._check_all_is_used()

    @property
    def trees(self) -> list[Tree]:
        return [*self.rates.values(), *self.observed.values(), *self.initial.values()]

    @property
    def schema(self) -> Schema:
        """What this system needs from a table."""
        description = self.description
        return Schema(
            states=self.states,
            outputs=self.outputs,
            inputs=self.inputs,
            linear=tuple(rule == "linear" for rule in description.inputs.values()),
            start=description.start,
            has_initial=bool(self.initial),
            spatial=self.spatial,
        )

    def expression(self, role: str, text: str) -> Expression:
        return Expression(role, text, self.spatial)

    def calls(self, term: str) -> list[Call]:
        """Return every call of a hidden term."""
        return [call for call in self._calls if call.name == term]

    @functools.cached_property
    def _calls(self) -> list[Call]:
        return [call for tree in self.trees for call in hidden_calls(tree)]

    def _parse_rest(self) -> None:
        """Parse the expressions that only a subclass has."""

    def _check_declarations(self) -> None:
        description = self.description
        roles: dict[str, str] = {}
        for key in ("equations", "parameters", "hidden", "inputs", "observed"):
            for name in getattr(description, key):
                if key != "observed" and not NAME.fullmatch(name):
                    raise InputError(
                        f"{key}: {name!r} is not a name. A name is a letter followed by letters, "
                        "digits or underscores."
                    )
                if name in self._reserved:
                    raise InputError(f"{key}: the name {name!r} is reserved. Choose another.")
                if name in roles:
                    raise InputError(f"{name!r} is declared in both {roles[name]} and {key}.")
                roles[name] = key
        for band in (f"{name}_{side}" for name in self.outputs for side in ("lower", "upper")):
            if band in (*self.outputs, *self.inputs):
                raise InputError(f"The name {band!r} is needed for an interval. Choose another.")

    def _parse(self, role: str, texts: Iterable[tuple[str, str | float]]) -> dict[str, Tree]:
        trees = {}
        for name, text in texts:
            expression = self.expression(f"{role} {name}", str(text))
            trees[name] = expression.parse()
            for tree in walk(trees[name]):
                if isinstance(tree, Name | Call) and (problem := self._problem(tree)):
                    raise expression.error(tree.position, problem)
        return trees

    def _problem(self, tree: Name | Call) -> str | None:
        name, functions = tree.name, (*self.description.hidden, *FUNCTIONS)
        if isinstance(tree, Name):
            if name in functions:
                return (
                    f"{name!r} is a function and needs arguments, as in {name}({self.states[0]})."
                )
            if name not in self._variables:
                return f"unknown name {name!r}. {suggest(name, self._variables)}"
            return None
        if tree.operator:
            return None
        if name in self._variables:
            return f"{name!r} is not a function. A product needs '*'."
        if name == "dx" and name not in functions:
            return "a derivative in space needs the model PGNNIV."
        if name not in functions:
            return (
                f"unknown function {name!r}. {suggest(name, functions)} "
                "A function to learn must be listed in `hidden`."
            )
        count = len(tree.arguments)
        expected = self.arity.setdefault(name, count) if tree.hidden else FUNCTIONS[name]
        if count != (expected or max(count, 2)):
            return f"{name!r} takes {expected or 'at least 2'} argument(s), got {count}."
        return None

    def _check_all_is_used(self) -> None:
        used = set(self.arity).union(*map(names, self.trees))
        unused = [name for name in (*self.fitted, *self.description.hidden) if name not in used]
        if unused:
            raise InputError(f"No expression uses {listing(unused)}, so it cannot be fitted.")


def check_keys(key: str, given: Iterable[str], allowed: Collection[str], role: str) -> None:
    for name in given:
        if name not in allowed:
            raise InputError(f"{key}: {name!r} is not {role}. {suggest(name, allowed)}")


def _in_order(initial: dict[str, Tree]) -> dict[str, Tree]:
    needs = {state: sorted(names(tree) & set(initial)) for state, tree in initial.items()}
    try:
        return {state: initial[state] for state in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(f"initial: these values depend on each other: {circle}.") from None
