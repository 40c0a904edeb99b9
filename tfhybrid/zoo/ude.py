"""Universal differential equations."""

from tfhybrid.equations.description import Description
from tfhybrid.errors import InputError
from tfhybrid.layers.base import register
from tfhybrid.ode.engine import ODEModel


@register
class UDE(ODEModel):
    """Fits ODEs by integrating them. The everyday choice.

    Example:
        >>> import pandas as pd
        >>> model = UDE({"y": "-k*y"}, parameters={"k": {"guess": 1, "min": 0}})
        >>> _ = model.fit(pd.DataFrame({"time": [0, 1, 2, 3], "y": [8, 4, 2, 1]}), verbose=0)
        >>> round(float(model.estimates().loc["k", "value"]), 3)
        0.693
    """

    @staticmethod
    def _built_from(description: Description) -> Description:
        if description.recipe == "paper":
            raise InputError('recipe="paper" is the training of the UPINN paper. Use zoo.UPINN.')
        return description
