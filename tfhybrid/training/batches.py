"""Many problems at once: each pass of the Levenberg–Marquardt loop serves a batch of them.

Every fit runs the ordinary trainer, in a greenlet that pauses wherever it needs the loop. Fits
whose arrays have the same shapes are stacked, and one that leaves a batch makes room for another.
Who shares a batch never depends on timing, so results repeat to the last digit.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import greenlet
import numpy as np
import tensorflow as tf

from tfhybrid.training import search
from tfhybrid.training.evidence import Review
from tfhybrid.training.objective import OBJECTIVE, Objective, Weighing, spec, stacked
from tfhybrid.training.posterior import NormalEquations, Posterior
from tfhybrid.training.search import State

Result = TypeVar("Result")

# Derivatives in a batch: enough to hide the cost of a call, and few enough for a processor's cache.
_DERIVATIVES = 550_000
# So many batches run while Python prepares others, and the fits of so many are under way.
_RUNNING, _UNDER_WAY = 2, 4
_STATE = search.shapes(NormalEquations)
_STATE_FIELDS = len(tf.nest.flatten(_STATE))
_BEFORE_ARGUMENTS = _STATE_FIELDS + 1 + len(tf.nest.flatten(OBJECTIVE))


def advance(
    program: Any, state: State, passes: int, settled: float, objective: Objective, arguments: Any
) -> tuple[State, np.ndarray, np.ndarray]:
    """From within a job of `together`, do what `search.loop` does.

    The last result is how many were in the batch at each pass.

    `program` takes and gives everything with a first axis for the batch.
    """
    fields: list[Any] = [*_filled(state, objective), np.float64(settled), *objective.likelihood]
    fields += [*objective[1:], *arguments]
    return greenlet.getcurrent().parent.switch(_Request(program, fields, passes))


def together(jobs: Iterable[Callable[[], Result]], size: int | None = None) -> Iterator[Result]:
    """Run jobs that call `advance`, and yield their results as they end.

    Args:
        size: The most in one batch. The default depends on their size.
    """
    # Until it has freed a block this large, glibc returns every batch's arrays to the system, and
    # mapping them again takes a tenth of the time.
    np.empty(30_000_000, np.uint8)
    running: collections.deque[tuple[_Batch, Future]] = collections.deque()
    with ThreadPoolExecutor(_RUNNING) as pool:
        queue = _Queue(iter(jobs), size, pool)

        def launch(batch: _Batch) -> None:
            if batch.requests:
                running.append((batch, pool.submit(batch.call())))

        yield from queue.admit(1)
        while running or queue.waiting:
            while len(running) < _RUNNING and queue.waiting:
                launch(queue.topped_up(None))
                yield from queue.admit(_UNDER_WAY)
            batch, future = running.popleft()
            ended = batch.take(*future.result())
            launch(queue.topped_up(batch))
            for request, state in ended:
                yield from queue.resume(
                    request.job, state, *map(np.array, zip(*request.logs, strict=True))
                )
            yield from queue.admit(_UNDER_WAY)


@dataclass
class _Request:
    program: Any
    fields: list[np.ndarray]  # flat, as in `_layout`
    passes: int
    job: greenlet.greenlet = field(default_factory=greenlet.getcurrent)
    logs: list[tuple[list[float], int]] = field(default_factory=list)  # with the batch's size

    def alone(self) -> Callable[[], Any]:
        """Return a call of the program, so that XLA can compile it while Python does other work."""
        program, arguments = self.program.get_concrete_function(), self.fields[_BEFORE_ARGUMENTS:]
        return functools.partial(
            program, *(x[None] for x in (self.fields[0], np.ones(()), *arguments))
        )

    @functools.cached_property
    def kind(self) -> tuple[Any, ...]:
        return self.program, *(x.shape for x in self.fields)


class _Batch:
    """Requests of one kind. Those that have had a pass stay on the device, stacked."""

    def __init__(self, kind: tuple[Any, ...]) -> None:
        self.kind = kind
        self.requests: list[_Request] = []
        self._kept = np.zeros(0, np.int32)  # of the rows of the last pass
        self._none = self._stacked = [
            tf.zeros([0, *shape], wanted.dtype)
            for shape, wanted in zip(kind[1:], _signature(kind[0]), strict=True)
        ]

    def call(self) -> Callable[[], Any]:
        """Return the next pass, with as little as possible left for its thread to do in Python."""
        new = zip(*(request.fields for request in self.requests[len(self._kept) :]), strict=True)
        added = [tf.constant(np.array(parts)) for parts in new] or self._none
        return functools.partial(
            _step(self.kind[0]), tf.constant(self._kept), *self._stacked, *added
        )

    def take(self, logs: tf.Tensor, *fields: tf.Tensor) -> list[tuple[_Request, State]]:
        """Take the results of a pass, and give up the requests that it ends."""
        requests, state = self.requests, fields[:_STATE_FIELDS]
        for request, logged in zip(requests, np.asarray(logs).tolist(), strict=True):
            request.logs.append((logged, len(requests)))
        going = np.asarray(state[-1])[:, -1] == search.Status.RUNNING
        going &= [len(request.logs) < request.passes for request in requests]
        self._stacked, self._kept = list(fields), np.flatnonzero(going).astype(np.int32)
        self.requests, ended = [requests[i] for i in self._kept], np.flatnonzero(~going)
        parts = zip(*(np.asarray(x)[ended] for x in state), strict=True) if ended.size else ()
        return [(requests[i], _packed(part)) for i, part in zip(ended, parts, strict=True)]


class _Queue:
    """The jobs that have not begun, and those that wait for a place in a batch."""

    def __init__(self, jobs: Iterator[Callable[[], Any]], size: int | None, pool: Executor) -> None:
        self._jobs, self._size, self._pool = jobs, size, pool
        self._seen: set[Any] = set()
        self._shares: dict[greenlet.greenlet, float] = {}  # of a batch, for each job under way
        self.waiting: dict[tuple[Any, ...], collections.deque[_Request]] = {}

    def admit(self, batches: int) -> Iterator[Any]:
        """Begin jobs until they would fill so many batches."""
        room = batches - sum(self._shares.values())
        while room > 0 and (job := next(self._jobs, None)):
            begun = greenlet.greenlet(job)
            yield from self.resume(begun)
            room -= self._shares.get(begun, 0)

    def resume(self, job: greenlet.greenlet, *answer: Any) -> Iterator[Any]:
        """Run a job up to its next request, or else yield its result."""
        request = job.switch(*answer)
        if job.dead:
            self._shares.pop(job, None)
            yield request
        else:
            if request.program not in self._seen:
                self._seen.add(request.program)
                self._pool.submit(request.alone())
            self._shares[job] = 1 / self._capacity(request)
            self.waiting.setdefault(request.kind, collections.deque()).append(request)

    def topped_up(self, batch: _Batch | None) -> _Batch:
        """Fill a batch, or a new one of the kind that most are waiting for."""
        batch = batch or _Batch(max(self.waiting, key=lambda kind: len(self.waiting[kind])))
        if line := self.waiting.get(batch.kind):
            room = self._capacity(line[0]) - len(batch.requests)
            batch.requests += [line.popleft() for _ in range(min(room, len(line)))]
            if not line:
                del self.waiting[batch.kind]
        return batch

    def _capacity(self, request: _Request) -> int:
        point, rows = request.fields[:2]
        return self._size or max(_DERIVATIVES // (rows.size + point.size), 1)


def _filled(state: State, objective: Objective) -> list[np.ndarray]:
    """Return a state's fields. One that has only begun gets zeros of the shapes to come."""
    if not isinstance(state.rows, np.ndarray):
        sizes = *objective.counted.shape[:2], len(objective.penalty), *objective.sizes.tolist()
        zeros, point = _zeros(*sizes), np.asarray(state.point)
        review = zeros.review._replace(trial=point, variances=state.review.variances)
        state = zeros._replace(point=point, review=review)
    weighing, posterior, *others = state.review
    return [state.point, state.rows, *weighing, *posterior, *others, state.counters]


@functools.lru_cache(maxsize=256)
def _zeros(chunks: int, width: int, penalised: int, shared: int, blocks: int, local: int) -> State:
    blank = tf.nest.map_structure(np.asarray, search.blank(NormalEquations))
    readings, unknowns = np.zeros((chunks, width, 1)), np.zeros(shared + blocks * local)
    factors = (shared, shared), (blocks, local, local), (blocks, local, shared)
    review = blank.review._replace(
        weighing=Weighing(readings, unknowns, np.zeros((penalised, penalised))),
        posterior=Posterior(*map(np.zeros, factors)),
        uncertainty=readings,
    )
    return blank._replace(rows=np.zeros((chunks, width, 1 + shared + local)), review=review)


def _packed(fields: Iterable[np.ndarray]) -> State:
    """Undo `_filled`, many times quicker than `tf.nest`."""
    point, rows, *parts, counters = fields
    review = Review(Weighing(*parts[:3]), Posterior(*parts[3:6]), *parts[6:])
    return State(point, rows, review, counters)


def _layout(program: Any) -> Any:
    return stacked((_STATE, spec(0), OBJECTIVE)), tuple(program.input_signature[2:])


@functools.lru_cache(maxsize=64)
def _signature(program: Any) -> list[tf.TensorSpec]:
    return tf.nest.flatten(_layout(program))


@functools.lru_cache(maxsize=64)
def _step(program: Any) -> Callable[..., Any]:
    """Return one pass of the `kept` rows of some fields and of all rows of some more.

    It gives the logs, and the fields with the new state.
    """
    count = len(_signature(program))

    @tf.function(
        input_signature=[spec(1, dtype=tf.int32), *_signature(program) * 2], autograph=False
    )
    def step(kept: tf.Tensor, *both: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(both[:count], both[count:], strict=True)
        fields = [tf.concat([tf.gather(old, kept), new], axis=0) for old, new in pairs]
        (state, settled, objective), arguments = tf.nest.pack_sequence_as(_layout(program), fields)
        state, logs = search.one_pass(program, _judge_all, state, settled, objective, arguments)
        return [logs, *tf.nest.flatten(state), *fields[_STATE_FIELDS:]]

    return step.get_concrete_function()


@tf.function(
    input_signature=stacked([_STATE, spec(3), spec(0), spec(0), OBJECTIVE]), autograph=False
)
def _judge_all(*given: Any) -> State:
    sizes = given[-1].sizes[0]

    def judge(own: Any) -> State:
        state, rows, effort, settled, objective = own
        objective = objective._replace(sizes=sizes)
        return search.judge(NormalEquations, _select, state, rows, effort, settled, objective)

    return tf.vectorized_map(judge, given, fallback_to_while_loop=False)


def _select(condition: tf.Tensor, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """Like `tf.cond`, but both are computed. This older `where` copies whole rows at a time."""
    return tf.nest.map_structure(
        lambda x, y: x if x is y else tf.raw_ops.Select(condition=condition, x=x, y=y),
        first(),
        second(),
    )
