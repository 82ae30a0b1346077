"""Letting many cases share each launch on the accelerators."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from ascendjax.core.errors import AscendError
from ascendjax.cube.reference.on_devices import Devices, Launcher, MatrixProduct
from ascendjax.runs.pool.lack_of_memory import is_lack_of_memory

_Result = TypeVar("_Result")

_PACKAGE_FOR_PLATFORM = {"gpu": "ascendjax[cuda]", "tpu": "jax[tpu]"}


class _Request(NamedTuple):
    """The sums that one task is waiting for."""

    work: MatrixProduct
    answer: Future[np.ndarray]


def launcher_for(device: str | Sequence[jax.Device]) -> Launcher:
    """Return a launcher for "gpu", for "tpu", or for the given devices."""
    if isinstance(device, str):
        try:
            devices = tuple(jax.local_devices(backend=device))
        except RuntimeError:
            package = _PACKAGE_FOR_PLATFORM[device]
            raise AscendError(
                f'device={device!r}: JAX finds none here; pip install "{package}", or use cpu.'
            ) from None
    else:
        devices = tuple(device)
    if not devices or not all(isinstance(each, jax.Device) for each in devices):
        raise AscendError(f"device={device!r} must be cpu, gpu, tpu or a list of JAX devices.")
    # A TPU has no float64.
    dtype = "float32" if devices[0].platform == "tpu" else "float64"
    return Launcher(devices, np.dtype(dtype))


def run_with_shared_launches(
    launcher: Launcher, tasks: Sequence[Callable[[Devices], _Result]]
) -> list[_Result]:
    """Run the tasks at once, and return their results in order.

    Each runs in a thread until it asks for sums. When every task has asked or ended, one launch
    answers them all. So a task is written as if it ran alone.
    """
    # In each round, every running task puts in one item: a request, or None when it has ended.
    inbox: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()

    def compute(work: MatrixProduct) -> np.ndarray:
        answer: Future[np.ndarray] = Future()
        inbox.put(_Request(work, answer))
        return answer.result()

    devices = Devices(launcher, compute)
    requests: list[_Request] = []
    with ThreadPoolExecutor(len(tasks)) as threads:
        futures = [threads.submit(task, devices) for task in tasks]
        for future in futures:
            future.add_done_callback(lambda _: inbox.put(None))
        try:
            running = len(tasks)
            while running:
                requests.clear()
                for _ in range(running):
                    request = inbox.get()
                    if request is not None:
                        requests.append(request)
                _answer_in_one_launch(launcher, requests)
                running = len(requests)
        finally:
            # After an error or Ctrl-C, no thread may be left waiting for its answer.
            for request in requests:
                request.answer.cancel()
            while not all(future.done() for future in futures):
                request = inbox.get()
                if request is not None:
                    request.answer.cancel()
    return [future.result() for future in futures]


def _answer_in_one_launch(launcher: Launcher, requests: Sequence[_Request]) -> None:
    if not requests:
        return
    try:
        results = launcher([request.work for request in requests])
    except (MemoryError, RuntimeError) as error:
        if not is_lack_of_memory(error):
            raise
        if len(requests) == 1:
            requests[0].answer.set_exception(error)
            return
        # Each gets a launch of its own, so that only a case that is too large becomes an error.
        for request in requests:
            _answer_in_one_launch(launcher, [request])
        return
    for request, sums in zip(requests, results, strict=True):
        request.answer.set_result(sums)
