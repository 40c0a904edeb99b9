"""A system of fields in one dimension, with its walls parsed and checked."""

from collections.abc import Mapping
from typing import NamedTuple

from tfhybrid.equations.conservation import Flux, conservation_form, differentiates
from tfhybrid.equations.description import FieldDescription, FluxSpec
from tfhybrid.equations.system import System, check_keys
from tfhybrid.equations.tree import Tree, derivative_order, hidden_calls, names
from tfhybrid.errors import InputError

# The label that stands for every experiment that is not named.
OTHERS = "*"
SIDES = ("left", "right")


class Wall(NamedTuple):
    """A `fixed` value or an outward flux, on one side of the experiments with some `labels`."""

    field: str
    side: int
    fixed: bool
    tree: Tree
    labels: tuple[str, ...]


class FieldSystem(System):
    """The checked equations of fields. Its `states` are the fields.

    Attributes:
        fluxes, sources: The two parts of each field's equation, where it has them.
        walls: All but the closed ones.
        constraints: Expressions that should be zero, by their text.
    """

    description: FieldDescription
    spatial = True
    coordinates = ("t", "x")
    _reserved = System._reserved | {"x", "dx"}

    @property
    def trees(self) -> list[Tree]:
        return [*super().trees, *(wall.tree for wall in self.walls), *self.constraints.values()]

    def sides(self, field: str) -> Mapping[str, tuple[object, object]]:
        """Return a field's walls by experiment."""
        given = self.description.boundaries.get(field, ("closed", "closed"))
        return given if isinstance(given, dict) else {OTHERS: given}

    @property
    def labelled(self) -> bool:
        """Whether some walls differ between experiments."""
        return any(set(self.sides(field)) != {OTHERS} for field in self.states)

    def has_unknowns(self, field: str) -> bool:
        """Say whether a field's rate at given values of all fields depends on anything to fit."""
        rate = self.rates[field]
        walls = [w.tree for w in self.walls if w.field in (names(rate) if w.fixed else {field})]
        return any(hidden_calls(tree) or names(tree) & set(self.fitted) for tree in (rate, *walls))

    def _parse_rest(self) -> None:
        description = self.description
        check_keys("boundaries", description.boundaries, self.states, "a field")
        if "paper_section" in description.config():
            raise InputError("`paper_section` chooses among the recipes of a UPINN.")
        if description.recipe == "paper" and description.training == "rollout":
            raise InputError('recipe="paper" is one-step training. Leave out `training`.')
        self.fluxes: dict[str, Flux] = {}
        self.sources: dict[str, Tree] = {}
        self.walls: list[Wall] = []
        for field, rate in self.rates.items():
            if derivative_order(rate) > 2:
                raise InputError(f"The equation for {field!r} nests `dx` more than twice.")
            flux, source = conservation_form(rate, field, ("x", *self.states))
            if flux:
                self.fluxes[field] = flux
            if source:
                self.sources[field] = source
            self._parse_walls(field)
        self.constraints = self._parse("the constraint", ((c, c) for c in description.constraints))
        for key in ("initial", "observed", "constraints"):
            for name, tree in getattr(self, key).items():
                if derivative_order(tree):
                    raise InputError(f"{key}: {name!r} uses `dx`, which only equations may.")

    def _parse_walls(self, field: str) -> None:
        source = self.sources.get(field)
        leaks = source and (differentiates(source, field) or derivative_order(source) > 1)
        moves = field in self.fluxes or leaks
        if moves and field not in self.description.boundaries:
            raise InputError(
                f"Field {field!r} has `dx` in its equation, so it needs its [left, right] walls in "
                '`boundaries`. A wall is "closed", a value or {"flux": ...}.'
            )
        labels: dict[tuple[int, object], tuple[str, ...]] = {}
        for label, sides in self.sides(field).items():
            for key in enumerate(sides):
                labels[key] = (*labels.get(key, ()), label)
        for (side, given), own in labels.items():
            fixed = given != "closed" and not isinstance(given, FluxSpec)
            if leaks and not fixed:
                raise InputError(
                    f"Field {field!r} has a closed or flux wall, so its equation must have the "
                    f"form dx(flux) + source, with no dx({field}) and no second derivative in the "
                    "source. A factor that changes along x belongs inside the outer dx."
                )
            if given == "closed":
                continue
            if not moves:
                raise InputError(f"Field {field!r} has no flux, so nothing can cross its walls.")
            role, text = f"the {SIDES[side]} wall of", getattr(given, "flux", given)
            tree = self._parse(role, [(field, str(text))])[field]
            if derivative_order(tree) or (fixed and field in names(tree)):
                raise InputError(
                    f"The {SIDES[side]} wall of {field!r} cannot use `dx`, nor can its value use "
                    'the field itself. Give it as {"flux": ...}, such as a leak {"flux": "k*u"}.'
                )
            self.walls.append(Wall(field, side, fixed, tree, own))
