"""A description with a formula in the place of a hidden term."""

import re
from typing import Any

from tfhybrid.equations.parser import Expression
from tfhybrid.equations.rewriting import as_text, inlined, substituted
from tfhybrid.equations.system import System
from tfhybrid.equations.tree import Name, Tree
from tfhybrid.errors import InputError, listing
from tfhybrid.inference import laws
from tfhybrid.inference.forms import Form

_HOLD_EXPRESSIONS = ("equations", "observed", "initial", "boundaries")


def description_with(
    system: System, config: dict[str, Any], name: str, form: Form | str, guesses: dict[str, float]
) -> dict[str, Any]:
    """Return the keywords of the new model, given a `config` of the old one to change.

    Args:
        form: A fitted law, whose numbers become parameters, or a formula to take as it is.
        guesses: For the fitted parameters that the model already has.
    """
    parameters = config.setdefault("parameters", {})
    for key, guess in guesses.items():
        parameters[key]["guess"] = guess
    if isinstance(form, Form):
        formula = substituted(form.formula, {key: Name(f"{name}_{key}") for key in form.values})
        for key, value in form.values.items():
            if f"{name}_{key}" in parameters:
                raise InputError(f"The model already has a parameter '{name}_{key}'. Rename it.")
            parameters[f"{name}_{key}"] = {
                "guess": value,
                "min": 0 if key in form.positive else None,
            }
    else:
        formula = _given(form, system, name)

    def rewritten(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: rewritten(value) for key, value in part.items()}
        if isinstance(part, list):
            return [*map(rewritten, part)]
        if isinstance(part, str) and re.search(rf"\b{name}\s*\(", part):
            return as_text(inlined(system.expression(name, part).parse(), name, formula))
        return part

    del config["hidden"][name]
    if "constraints" in config:
        config["constraints"] = {rewritten(k): v for k, v in config["constraints"].items()}
    return config | {key: rewritten(config[key]) for key in _HOLD_EXPRESSIONS if key in config}


def _given(text: str, system: System, name: str) -> Tree:
    unknown = set(laws.users(name, text, system.arity[name]).parameters)
    if unknown := unknown - set(system.description.parameters):
        raise InputError(
            f"{text!r} is no law in `closed_forms({name!r})`, and as a formula it has the unknown "
            f"names {listing(sorted(unknown))}. To fit those, offer it as a candidate first."
        )
    return Expression(name, text).parse()
