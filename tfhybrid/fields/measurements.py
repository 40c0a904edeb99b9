"""A table as the data of a system of fields."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tfhybrid.engine.measurements import Measurements, direct_outputs
from tfhybrid.engine.scaling import sizes_in
from tfhybrid.equations.field_system import FieldSystem
from tfhybrid.errors import InputError
from tfhybrid.fields.frame_pairs import FramePairs
from tfhybrid.fields.profiles import Profiles
from tfhybrid.training.readings import Readings


class FieldMeasurements(Measurements):
    """The training data of partial differential equations."""

    system: FieldSystem

    def __init__(self, system: FieldSystem, table: pd.DataFrame, weights: Any = None) -> None:
        super().__init__(system, table, weights)
        self.profiles = Profiles(system, self.timeline)

    @cached_property
    def pairs(self) -> FramePairs:
        return FramePairs(self, self.profiles)

    @cached_property
    def sizes(self) -> dict[str, float]:
        return sizes_in(self.system, self.timeline, self.timeline.readings, **self.profiles.extent)

    @cached_property
    def first_read(self) -> np.ndarray:
        """The stop of the first reading of each field without `initial`, or -1 in a lost well.

        The shape is `[experiments, those fields]`.
        """
        system, profiles, timeline = self.system, self.profiles, self.timeline
        found = np.empty((len(timeline.labels), len(system.free)), int)
        for index, name in enumerate(system.free):
            unread = np.isnan(profiles.fields[:, system.states.index(name)])
            first = np.minimum.reduceat(
                np.where(unread, len(profiles.stops), profiles.stop), timeline.first
            )
            missing = np.flatnonzero((first == len(profiles.stops)) & ~timeline.empty())
            if missing.size:
                raise InputError(
                    f"Field {name!r} is never measured in experiment "
                    f"{timeline.labels[missing[0]]!r}, so it needs a value in `initial`."
                )
            found[:, index] = np.where(timeline.empty(), -1, first)
        return found

    @cached_property
    def sites(self) -> tuple[np.ndarray, np.ndarray]:
        """The event and the output of each reading, but for the profiles that fields start from."""
        system, profiles, timeline = self.system, self.profiles, self.timeline
        read = ~np.isnan(timeline.readings)
        at_start = profiles.stop == profiles.first_stop[timeline.experiment]
        for name in system.free:
            read[np.ix_(at_start, direct_outputs(system, name))] = False
        event, output = np.nonzero(read)
        if not event.size:
            raise InputError("The table has no readings after its first profiles.")
        order = np.lexsort(
            (profiles.x[event], profiles.stop[event], output, timeline.experiment[event])
        )
        return event[order], output[order]

    @cached_property
    def readings(self) -> Readings:
        """Those at the `sites`. A reading's neighbours are beside it in space."""
        event, output = self.sites
        changed = np.diff(output, prepend=-1) | np.diff(self.profiles.stop[event], prepend=-1)
        outputs, channel = np.unique(output, return_inverse=True)
        return Readings(
            self.timeline.readings[event, output],
            channel,
            self.timeline.experiment[event],
            tuple(self.noise[index] for index in np.searchsorted(self.measured, outputs)),
            np.cumsum(changed != 0),
            self.on_events[event, output],
        )

    def spread_stops(self, most: int) -> np.ndarray:
        """Return up to `most` evenly spread stops with readings, for each column and experiment."""
        readings, stop = self.readings, self.profiles.stop[self.sites[0]]
        first = np.flatnonzero(np.diff(readings.series, prepend=0))
        column = (readings.block * len(readings.noise) + readings.channel)[first]
        kept = []
        for own in np.split(stop[first], np.flatnonzero(np.diff(column)) + 1):
            kept.append(own[np.ceil(np.linspace(0, len(own), most + 1)[1:]).astype(int) - 1])
        return np.unique(kept)
