"""The course of a fit: warm up, optimise, set wild readings aside, and optimise again."""

import functools
import itertools
from collections.abc import Callable, Iterator

import keras
import numpy as np

from tfhybrid.training import levenberg_marquardt
from tfhybrid.training.problem import Problem
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations, Logs, Stop

# A warm-up stage only has to get near.
_WARM_UP_ITERATIONS = 60
# Setting readings aside can reveal others. It ends at once on clean data.
_OUTLIER_ROUNDS = 4


class Trainer:
    """One call of `fit`, within its limits on iterations and epochs.

    The warm-up is part of the first epoch: its losses belong to easier problems, and a callback
    that compares epochs must not see them.

    Args:
        epochs: Their numbers; by default as many as there are iterations.
        watched: Whether callbacks need the weights of every epoch.
    """

    def __init__(
        self, problem: Problem, iterations: int, epochs: range | None = None, watched: bool = False
    ) -> None:
        self.problem, self._watched = problem, watched
        self._max_iterations, self.iterations = iterations, 0
        self._epochs = range(iterations) if epochs is None else epochs
        self.logs: Logs = {}

    def newton(self) -> Iterations:
        """Warm up, then take Levenberg–Marquardt steps."""
        yield from self._warm_up()
        while successor := self.problem.successor():
            self.problem = successor
            yield from self._warm_up()
        minimise = functools.partial(levenberg_marquardt.minimise, self.problem, self.allowance)
        return (yield from self.robustly(minimise))

    def robustly(self, optimise: Callable[[], Iterations]) -> Iterations:
        """Optimise until the priors and the readings that are set aside no longer change."""
        problem = self.problem

        def settle() -> Iterations:
            stop = yield from optimise()
            while problem.revise():
                stop = yield from optimise()
            return stop

        stop = yield from settle()
        for _ in range(_OUTLIER_ROUNDS):
            wild = problem.find_wild()
            if np.array_equal(wild, problem.aside):
                break
            problem.aside = wild
            problem.refresh()
            stop = yield from settle()
        return stop

    def run(
        self,
        iterations: Iterations,
        callbacks: keras.callbacks.Callback | keras.callbacks.CallbackList,
        publish: Callable[[int, Stop | None], Logs],
        progress: Progress,
    ) -> Stop:
        """Run iterations as Keras epochs.

        `publish` gives the model the weights of an epoch, and returns further logs.
        """
        for epoch in self._epochs:
            callbacks.on_epoch_begin(epoch)
            callbacks.on_train_batch_begin(0)
            stop = self._epoch(iterations, progress)
            further = publish(epoch, stop) if self._watched else {}
            callbacks.on_train_batch_end(0, self.logs)
            callbacks.on_epoch_end(epoch, self.logs | further)
            self._epochs = self._epochs[1:]
            if stop or callbacks.model.stop_training:
                return stop or Stop.CALLBACK
        return Stop.LIMIT

    def finish(self, iterations: Iterations) -> Stop:
        """Run iterations to their end, with nobody watching."""
        quiet = Progress(0)
        while not (stop := self._epoch(iterations, quiet)):
            pass
        return stop

    def allowance(self) -> int:
        """Return how many iterations an optimiser may run ahead of its logs."""
        left = min(self._max_iterations - self.iterations, len(self._epochs))
        return 1 if self._watched else left

    def _warm_up(self) -> Iterator[Logs]:
        self._set_rough(True)
        stages = self.problem.warm_up()
        try:
            for _ in stages:
                end = min(self.iterations + _WARM_UP_ITERATIONS, self._max_iterations)
                allowance = functools.partial(self._until, end)
                stage = levenberg_marquardt.minimise(self.problem, allowance, rough=True)
                yield from ({} for _ in itertools.islice(stage, _WARM_UP_ITERATIONS))
        finally:
            stages.close()
            self._set_rough(False)

    def _epoch(self, iterations: Iterations, progress: Progress) -> Stop | None:
        logs: Logs = {}
        stop = None
        while not (logs or stop):
            try:
                logs = next(iterations)
            except StopIteration as end:
                stop = end.value
                break
            self.iterations += 1
            progress.update(self.iterations, logs)
            if self.iterations >= self._max_iterations:
                iterations.close()
                stop = Stop.LIMIT
        self.logs = self.logs | (logs or {"loss": self.problem.loss()})
        return stop

    def _set_rough(self, rough: bool) -> None:
        self.problem.rough = rough
        if self.problem.readings.relative:
            self.problem.refresh()

    def _until(self, end: int) -> int:
        return end - self.iterations
