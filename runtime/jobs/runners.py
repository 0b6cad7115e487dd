"""Where work on shards runs: in this process, or on Ray. Results come in order either way."""

from __future__ import annotations

import logging
import os
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar
from unittest.mock import patch

from ..checks import optional
from ..errors import ActionCodec2Error, ActionCodec2Warning, warn

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_LOOPBACK = "127.0.0.1"
# Only small results pass through Ray's store, which would otherwise claim 30% of the memory.
_STORE_BYTES = 512 * 2**20
_PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, it holds on Linux too. Without it Ray swaps a loopback node address for
    # the one that it finds by connecting a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class Runner:
    """Runs each job in this process."""

    def map(self, job: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """`job` of each item, in order. Items are taken lazily, and all of it must pickle."""
        return map(job, items)


class RayRunner(Runner):
    def __init__(self, ray: Any, workers: int | None) -> None:
        self._ray, self._workers = ray, workers

    def map(self, job: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        ray = self._ray
        task, shared = ray.remote(_run_job), ray.put(pickle.dumps(job))
        pending: deque[Any] = deque()
        try:
            for item in items:
                # Ray's own pickling would make arrays read-only, and pin them in its store.
                pending.append(task.remote(shared, pickle.dumps(item)))
                # Asked each time, as a cluster may grow. Twice, so that no core waits for its turn.
                if len(pending) >= (self._workers or 2 * ray.cluster_resources().get("CPU", 1)):
                    yield _outcome(*ray.get(pending.popleft()))
            while pending:
                yield _outcome(*ray.get(pending.popleft()))
        except ray.exceptions.RayError as error:
            raise ActionCodec2Error(
                f"Ray could not finish a shard; every node needs this release of actioncodec2, the "
                f"data and the output folder at the same paths, and enough memory. {error}"
            ) from error
        finally:
            for waiting in pending:
                ray.cancel(waiting)


@lru_cache(maxsize=1)
def _unpickled(job: bytes) -> Any:
    """A worker builds the codec once, not for each of a million one-episode shards."""
    return pickle.loads(job)


def _run_job(job: bytes, item: bytes) -> tuple[bytes, Exception | None, list[str]]:
    """Warnings and refusals travel as data, so that they read as they do without Ray."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ActionCodec2Warning)
        try:
            result, error = _unpickled(job)(pickle.loads(item)), None
        except (ActionCodec2Error, OSError) as refusal:
            result, error = None, ActionCodec2Error(str(refusal))
    ours = (str(w.message) for w in caught if issubclass(w.category, ActionCodec2Warning))
    return pickle.dumps(result), error, list(dict.fromkeys(ours))


def _outcome(result: bytes, error: Exception | None, warned: list[str]) -> Any:
    for message in warned:
        warn(message)
    if error is not None:
        raise error
    return pickle.loads(result)


def _start_private(ray: Any, workers: int | None, stack: ExitStack) -> None:
    """An instance on loopback that speaks to no other host."""
    # Ray read the environment when it was first imported, which may have been earlier.
    stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    # Even with the dashboard and usage statistics off, this server starts, and asks the cloud
    # providers' metadata addresses which cloud it is on. Tasks do not need it.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local",
            _node_ip_address=_LOOPBACK,
            include_dashboard=False,
            num_cpus=workers,
            num_gpus=0,
            resources={"TPU": 0},  # Describing a TPU also takes a metadata query.
            object_store_memory=_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


@contextmanager
def running(name: str, workers: int | None = None, address: str | None = None) -> Iterator[Runner]:
    """The engine "local" or "ray". A Ray that this process has already joined is used as it is."""
    if name == "local":
        yield Runner()
        return
    with ExitStack() as stack:
        if address is None:
            stack.enter_context(patch.dict(os.environ, _PRIVATE_ENVIRONMENT))
        ray = optional("ray", "--engine ray")
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                if address is None:
                    _start_private(ray, workers, stack)
                else:
                    ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
            except Exception as error:  # Ray raises the bare class when a start times out.
                raise ActionCodec2Error(
                    f"Ray did not start ({error}). Try again, or leave out --engine ray."
                ) from error
        yield RayRunner(ray, workers)
