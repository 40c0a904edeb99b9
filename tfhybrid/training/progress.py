"""Showing how a fit is going."""

import time

from tfhybrid.training.stop import Logs, Stop

_SECONDS_BETWEEN_LINES = 1.0


class Progress:
    """Prints a line about once a second, and the reason at the end."""

    def __init__(self, verbose: int | str) -> None:
        self.verbose = bool(verbose)
        self._began, self._shown = time.perf_counter(), -float("inf")

    def say(self, text: str) -> None:
        if self.verbose:
            print(text, flush=True)

    def now_and_then(self, text: str) -> None:
        if time.perf_counter() - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = time.perf_counter()
            self.say(text)

    def update(self, iteration: int, logs: Logs) -> None:
        if self.verbose:
            figures = " - ".join(f"{name}: {value:.4g}" for name, value in logs.items())
            self.now_and_then(f"Iteration {iteration} - {figures or 'finding a starting point'}")

    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def finish(self, stop: Stop, iterations: int, loss: float) -> None:
        self.say(f"{stop.value} {iterations} iterations, {self.seconds():.1f} s, loss {loss:.4g}.")
