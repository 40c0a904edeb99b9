"""The course of a fit: warm up, optimise, set wild readings aside, and optimise again."""

import itertools
from collections.abc import Callable

import keras
import numpy as np

from tfhybrid.training import levenberg_marquardt
from tfhybrid.training.problem import Problem
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations, Logs, Stop

# A warm-up stage only has to get near.
_WARM_UP_ITERATIONS = 30
# Setting readings aside can reveal others. It ends at once on clean data.
_OUTLIER_ROUNDS = 4


def course(problem: Problem, optimise: Callable[[], Iterations], warm_up: bool) -> Iterations:
    """Yield the logs of every iteration; those of the warm-up are empty."""
    if warm_up:
        problem.refresh(rough=True)
        try:
            for _ in problem.warm_up():
                stage = levenberg_marquardt.minimise(problem, rough=True)
                yield from ({} for _ in itertools.islice(stage, _WARM_UP_ITERATIONS))
        finally:
            problem.refresh()
    problem.prepare()
    stop = yield from optimise()
    for _ in range(_OUTLIER_ROUNDS):
        wild = problem.find_wild()
        if np.array_equal(wild, problem.aside):
            break
        problem.aside = wild
        problem.refresh()
        stop = yield from optimise()
    return stop


def drive(
    iterations: Iterations,
    problem: Problem,
    model: keras.Model,
    callbacks: keras.callbacks.CallbackList,
    publish: Callable[[], None],
    progress: Progress,
    epochs: range,
    max_iterations: int,
) -> tuple[Stop, int]:
    """Run iterations as Keras epochs, and return why and after how many they stopped.

    The warm-up is part of the first epoch: its losses belong to easier problems, and a callback
    that compares epochs must not see them. `publish` shows the present weights to the callbacks.
    """
    count, stop = 0, None
    for epoch in epochs:
        logs: Logs = {}
        callbacks.on_epoch_begin(epoch)
        callbacks.on_train_batch_begin(0)
        while not logs and stop is None:
            try:
                logs = next(iterations)
            except StopIteration as end:
                stop = end.value
                break
            count += 1
            if count >= max_iterations:
                iterations.close()
                stop = Stop.LIMIT
            elif not logs:
                progress.update(count, logs)
        if "loss" not in logs:
            logs = {"loss": problem.loss(), **logs}
        publish()
        callbacks.on_train_batch_end(0, logs)
        callbacks.on_epoch_end(epoch, logs)
        progress.update(count, logs)
        if stop or model.stop_training:
            return stop or Stop.CALLBACK, count
    return Stop.LIMIT, count
