"""Compare, TransData and Pack against NumPy and PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ascendjax as aj
from experiments.common import print_header, print_machine, print_row, race, seconds

Work = Callable[[], Any]
Contest = tuple[str, int, Work, Work, Work]
"""A name, the bytes read, and the three contenders."""
RNG = np.random.default_rng(0)


def compare(dtype: str, from_host: bool) -> Contest:
    a, b = (RNG.standard_normal(2**24, np.float32).astype(dtype) for _ in range(2))
    packbits = functools.partial(np.packbits, bitorder="little")
    ours = functools.partial(aj.compare, *((a, b) if from_host else jax.device_put((a, b))), "LT")
    return (
        f"`compare`, 2^24 {dtype}" + (", from NumPy arrays" if from_host else ""),
        a.nbytes + b.nbytes,
        ours,
        lambda: packbits(a < b),
        lambda: packbits((torch.from_numpy(a) < torch.from_numpy(b)).numpy()),
    )


def trans_data(blocked: str, shape: tuple[int, ...]) -> Iterator[Contest]:
    """Channels and H*W need no padding, which leaves the peers a bare transpose."""
    n, c, d, h, w = shape
    split, order = {
        "NDC1HWC0": ((n, c // 16, 16, d, h * w), (0, 3, 1, 4, 2)),
        "FRACTAL_Z_3D": ((n // 16, 16, c // 16, 16, d, h * w), (4, 2, 5, 0, 1, 3)),
    }[blocked]

    def contest(src: str, dst: str, x: jax.Array, host: np.ndarray, axes: list[int]) -> Contest:
        return (
            f"`trans_data`, {src} to {dst}, {x.nbytes / 1e6:.0f} MB",
            x.nbytes,
            lambda: aj.trans_data(x, src, dst, shape),
            lambda: host.transpose(axes).copy(),
            lambda: torch.from_numpy(host).permute(axes).contiguous(),
        )

    plain = RNG.standard_normal(split, np.float32).astype("float16")
    x = jax.device_put(plain.reshape(n, c, d, h * w))
    yield contest("NCDHW", blocked, x, plain, list(order))
    y = aj.trans_data(x, "NCDHW", blocked, shape)
    yield contest(blocked, "NCDHW", y, plain.transpose(order).copy(), np.argsort(order).tolist())


def pack() -> Contest:
    registers = RNG.integers(0, 2**31, (2**16, 64), np.int32)

    def narrowed(out: Any, source: Any) -> Any:
        out[:, :64] = source
        return out

    return (
        "`reg.pack`, 2^22 int32",
        registers.nbytes,
        functools.partial(aj.reg.pack, jax.device_put(registers)),
        lambda: narrowed(np.zeros((2**16, 128), np.uint16), registers),
        lambda: narrowed(torch.zeros(2**16, 128, dtype=torch.int16), torch.from_numpy(registers)),
    )


def contests() -> Iterator[Contest]:
    for from_host in (False, True):
        yield from (compare(dtype, from_host) for dtype in ("float16", "float32"))
    yield from trans_data("NDC1HWC0", (2, 128, 16, 56, 56))
    yield from trans_data("FRACTAL_Z_3D", (512, 512, 3, 4, 4))
    yield pack()


def copier(traffic: int) -> Work:
    """Reads and writes so many bytes in all. It works in place, so that no page is new."""
    negate, held = jax.jit(jnp.negative, donate_argnums=0), [jnp.ones(traffic // 8, "int32")]

    def copy() -> jax.Array:
        held.append(negate(held.pop()))
        return held[0]

    return copy


def main() -> None:
    print_machine("torch")
    print_header("Work", "First call, s", "ms", "Of copy", "x NumPy", "x PyTorch")
    for name, read_bytes, *contenders in contests():
        first = seconds(contenders[0])
        assert len({np.asarray(work()).tobytes() for work in contenders}) == 1, name
        ours, *peers, copying = race(*contenders, copier(read_bytes + contenders[0]().nbytes))
        figures = f"{first:.2f}", f"{ours * 1e3:.1f}", f"{copying / ours:.0%}"
        print_row([name, *figures, *(f"{peer / ours:.2f}" for peer in peers)])


if __name__ == "__main__":
    main()
