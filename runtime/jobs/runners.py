"""Where work on shards runs: in this process, in a pool of processes, or on a Ray cluster."""

from __future__ import annotations

import logging
import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from ..checks import optional, show
from ..errors import ActionCodec2Error, ActionCodec2Warning, warn

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Runner:
    """Runs each job in this process."""

    is_parallel = False

    def map(self, job: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """`job` of each item, in order. Items are taken lazily, and all of it must pickle."""
        return map(job, items)


class _Outcome(NamedTuple):
    """Warnings and refusals travel as data, so that they read as they do without workers."""

    result: bytes
    refusal: str | None
    warned: list[str]

    def opened(self) -> Any:
        for message in self.warned:
            warn(message)
        if self.refusal is not None:
            raise ActionCodec2Error(self.refusal)
        return pickle.loads(self.result)


@lru_cache(maxsize=1)
def _unpickled(job: bytes) -> Any:
    """A worker builds the codec once, not for each of a million one-episode shards."""
    return pickle.loads(job)


def _run_job(job: bytes, item: bytes) -> _Outcome:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ActionCodec2Warning)
        try:
            result, refusal = _unpickled(job)(pickle.loads(item)), None
        except (ActionCodec2Error, OSError) as error:
            result, refusal = None, str(error)
    ours = (str(w.message) for w in caught if issubclass(w.category, ActionCodec2Warning))
    return _Outcome(pickle.dumps(result), refusal, list(dict.fromkeys(ours)))


class _Workers(Runner, ABC):
    """Hands out a few items ahead of the results, which bounds the memory that they take."""

    is_parallel = True

    @abstractmethod
    def _starter(self, job: bytes) -> Callable[[bytes], Any]:
        """What starts `_run_job` on an item, and returns the task."""

    @abstractmethod
    def _room(self) -> float:
        """How many tasks may be out at once."""

    @abstractmethod
    def _wait(self, task: Any) -> _Outcome: ...

    @abstractmethod
    def _cancel(self, task: Any) -> None: ...

    def map(self, job: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        start = self._starter(pickle.dumps(job))
        pending: deque[Any] = deque()
        try:
            for item in items:
                # Ray's own pickling would make arrays read-only, and pin them in its store.
                pending.append(start(pickle.dumps(item)))
                if len(pending) >= self._room():
                    yield self._wait(pending.popleft()).opened()
            while pending:
                yield self._wait(pending.popleft()).opened()
        finally:
            for task in pending:
                self._cancel(task)


class _Pool(_Workers):
    def __init__(self, pool: ProcessPoolExecutor, workers: int) -> None:
        self._pool, self._workers = pool, workers

    def _starter(self, job: bytes) -> Callable[[bytes], Future[_Outcome]]:
        return lambda item: self._pool.submit(_run_job, job, item)

    def _room(self) -> float:
        return 2 * self._workers  # Twice, so that no worker waits for its turn.

    def _wait(self, task: Future[_Outcome]) -> _Outcome:
        return task.result()

    def _cancel(self, task: Future[_Outcome]) -> None:
        task.cancel()


def _end_with_parent() -> None:
    """Or a worker would print a traceback on Ctrl-C, and outlive a command that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def on_this_machine(workers: int) -> Iterator[Runner]:
    """So many processes, which start when they are first needed. For 1, this process."""
    if workers == 1:
        yield Runner()
        return
    # A fork would copy the locks of pyarrow's threads, and any file that HDF5 has open.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _end_with_parent)
    try:
        yield _Pool(pool, workers)
    except BrokenExecutor as error:
        raise ActionCodec2Error(
            f"One of the {workers} workers ended before its shard was done, most likely for want "
            "of memory. Lower --workers, and run the command again."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


class _Cluster(_Workers):
    def __init__(self, ray: Any, workers: int | None) -> None:
        self._ray, self._workers = ray, workers

    def _starter(self, job: bytes) -> Callable[[bytes], Any]:
        task, shared = self._ray.remote(_run_job), self._ray.put(job)
        return lambda item: task.remote(shared, item)

    def _room(self) -> float:
        # Asked each time, as a cluster may grow. Twice, so that no core waits for its turn.
        return float(self._workers or 2 * self._ray.cluster_resources().get("CPU", 1))

    def _wait(self, task: Any) -> _Outcome:
        return _Outcome(*self._ray.get(task))

    def _cancel(self, task: Any) -> None:
        if self._ray.is_initialized():  # Leaving the cluster has ended its tasks.
            self._ray.cancel(task)


@contextmanager
def on_ray(address: str, workers: int | None = None) -> Iterator[Runner]:
    """The Ray cluster that runs at `address`, with at most `workers` shards on it at once."""
    if address in ("", "local"):  # For these, Ray would start a cluster of its own.
        raise ActionCodec2Error(
            f"--ray-address is {show(address)}; give the address of a cluster that is running. "
            "For workers on this machine, pass only --workers N."
        )
    ray = optional("ray", "--engine ray")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises the bare class when a connection times out.
        raise ActionCodec2Error(
            f"Cannot join a Ray cluster at {show(address)} ({error}). Check --ray-address or, for "
            "workers on this machine, pass only --workers N."
        ) from error
    try:
        yield _Cluster(ray, workers)
    except ray.exceptions.RayError as error:
        raise ActionCodec2Error(
            f"Ray could not finish a shard; every node needs this release of actioncodec2, the "
            f"data and the output folder at the same paths, and enough memory. {error}"
        ) from error
    finally:
        ray.shutdown()
