"""Letting many cases share each launch on the accelerators."""

import functools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from ascendjax.conv.reference.launches import Correlation, Launcher
from ascendjax.conv.reference.on_devices import Devices
from ascendjax.core.errors import AscendError

_Result = TypeVar("_Result")
_Request = tuple[Correlation, Future[np.ndarray]]

_PACKAGES = {"gpu": "ascendjax[cuda]", "tpu": "jax[tpu]"}


def launcher_for(device: str | Sequence[jax.Device]) -> Launcher:
    """For "gpu", "tpu", or the devices themselves."""
    try:
        found = jax.local_devices(backend=device) if isinstance(device, str) else list(device)
    except RuntimeError:
        package = _PACKAGES[str(device)]
        raise AscendError(
            f'device={device!r}: JAX finds none here; pip install "{package}", or use cpu.'
        ) from None
    devices: tuple[jax.Device, ...] = tuple(found)
    if not devices or not all(isinstance(each, jax.Device) for each in devices):
        raise AscendError(f"device={device!r} must be cpu, gpu, tpu or a list of JAX devices.")
    return Launcher(devices, np.dtype("float32" if devices[0].platform == "tpu" else "float64"))


def run_together(
    launcher: Launcher, cases: Sequence[Callable[[Devices], _Result]]
) -> list[_Result]:
    """Each case runs in a thread until it needs sums, and one launch then serves them all.

    So a case is written as if it ran alone.
    """
    inbox = queue.SimpleQueue[_Request | None]()
    requests: list[_Request] = []

    def compute(work: Correlation) -> np.ndarray:
        inbox.put((work, answer := Future[np.ndarray]()))
        return answer.result()

    with ThreadPoolExecutor(len(cases)) as threads:
        devices = Devices(launcher, compute)
        running = [threads.submit(functools.partial(case, devices)) for case in cases]
        for each in running:
            each.add_done_callback(lambda _: inbox.put(None))
        try:
            unfinished = len(cases)
            while unfinished:
                requests.clear()
                for _ in range(unfinished):
                    requests += filter(None, [inbox.get()])
                if unfinished := len(requests):
                    results = launcher([work for work, _ in requests])
                    for (_, answer), sums in zip(requests, results, strict=True):
                        answer.set_result(sums)
        finally:
            # After an error or Ctrl-C, no thread may be left waiting.
            for _, answer in requests:
                answer.cancel()
            while not all(each.done() for each in running):
                if request := inbox.get():
                    request[1].cancel()
    return [each.result() for each in running]
