"""Stand-in kernels for Matmul and both gradients. They use none of the package.

Tiles pass through buffers that keep their old contents, and cores add their shares of K to global
memory. A bug is a *slip* in one line. The lines know nothing of how a diagnosis describes them.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np


@dataclasses.dataclass(kw_only=True)
class Kernel:
    """`rng` makes a slip's own choices, such as its core."""

    tile_m: int
    tile_n: int
    step_k: int
    cores: int
    dtype: np.dtype
    slips: tuple[str, ...]
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.l0a = np.zeros((self.tile_m, self.step_k), np.float32)
        self.l0b = np.zeros((self.step_k, self.tile_n), np.float32)
        self.l0c = np.zeros((self.tile_m, self.tile_n), np.float32)
        self.narrow = self.dtype if self.dtype.itemsize == 2 else np.dtype("float16")
        self.unlucky_core = int(self.rng.integers(self.cores))

    def slip(self, name: str) -> bool:
        return name in self.slips

    def tiles(self, m: int, n: int) -> Iterator[tuple[slice, slice]]:
        for row, column in itertools.product(range(0, m, self.tile_m), range(0, n, self.tile_n)):
            yield slice(row, min(row + self.tile_m, m)), slice(column, min(column + self.tile_n, n))

    def load(self, a: np.ndarray, b: np.ndarray) -> None:
        if not self.slip("L0 tails not cleared"):
            self.l0a[:] = 0
            self.l0b[:] = 0
        self.l0a[: a.shape[0], : a.shape[1]] = a
        self.l0b[: b.shape[0], : b.shape[1]] = b
        if self.slip("no transpose in the load of B"):
            blocks = self.l0b.reshape(self.step_k // 16, 16, self.tile_n // 16, 16)
            blocks[:] = blocks.transpose(0, 3, 2, 1).copy()
        if self.slip("operands cast to half"):
            self.l0a[:] = self.l0a.astype("float16")
            self.l0b[:] = self.l0b.astype("float16")

    def multiply(self, pairs: list[tuple[np.ndarray, np.ndarray]], is_last: bool) -> np.ndarray:
        """Give one core's sum over some runs of K, each a pair of matrices."""
        m, n = len(pairs[0][0]), pairs[0][1].shape[1]
        out = np.zeros((m, n), np.float32)
        for rows, columns in self.tiles(m, n):
            if not self.slip("L0C not cleared"):
                self.l0c[:] = 0
            source = columns
            if self.slip("B not reloaded for the next N tile") and columns.start:
                source = slice(columns.start - self.tile_n, columns.stop - self.tile_n)
            for a, b in pairs:
                steps = -(-len(b) // self.step_k)
                if self.slip("steps rounded down") or (
                    self.slip("steps rounded down on the last core") and is_last
                ):
                    steps = len(b) // self.step_k
                for step in range(steps):
                    k = slice(step * self.step_k, (step + 1) * self.step_k)
                    self.load(a[rows, k], b[k, source])
                    if self.slip("B's step one row late"):
                        self.l0b[:-1] = self.l0b[1:].copy()
                    sign = -1 if self.slip("last step subtracted") and step == steps - 1 else 1
                    self.l0c += sign * (self.l0a @ self.l0b)
            out[rows, columns] = self.l0c[: rows.stop - rows.start, : columns.stop - columns.start]
        return out

    def allocate(self, *shape: int) -> np.ndarray:
        """Give global memory for the result, to which the cores then add."""
        if self.slip("output holds a fill"):
            return np.full(shape, self.rng.choice([1, -1, 7.5]), np.float32)
        if self.slip("output holds junk"):
            return self.rng.normal(size=shape).astype(np.float32)
        return np.zeros(shape, np.float32)

    def on_the_way_out(self, partial: np.ndarray) -> np.ndarray:
        return partial.astype(self.narrow) if self.slip("16-bit atomic add") else partial

    def reduce(self, out: np.ndarray, shares: list[list[tuple[np.ndarray, np.ndarray]]]) -> None:
        """Add each core's share of K to `out`."""
        shares = [share for share in shares if share]
        for _ in range(2 if self.slip("launched twice on one output") else 1):
            for core, share in enumerate(shares):
                partial = self.on_the_way_out(self.multiply(share, core == len(shares) - 1))
                is_unlucky = core == self.unlucky_core % len(shares)
                if self.slip("a core stores, and does not add") and is_unlucky:
                    out[:] = partial
                elif not (self.slip("a core's sum is lost") and is_unlucky and len(shares) > 1):
                    out += partial

    def finish(self, out: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if self.slip("ReLU left on"):
            out = np.maximum(out, 0)
        if self.slip("mean for sum"):
            out = out / (self.cores + 1)
        if self.slip("a bit of the exponent flips"):
            out = (out.view(np.int32) ^ (self.rng.random(out.shape) < 0.02) << 23).astype(np.int32)
            out = out.view(np.float32)
        return out.astype(dtype)

    def matmul(self, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
        """Multiply (batch, M, K) by (batch, K, N), with K split over the cores."""
        (batch, m, k), n = a.shape, b.shape[2]
        out = self.allocate(batch, m, n)
        share = -(-k // (self.cores * self.step_k)) * self.step_k
        for item in range(batch):
            left = a[item].reshape(k, m).T if self.slip("A's flag inverted") else a[item]
            right = b[0 if self.slip("no batch offset for B") else item]
            right = right.reshape(n, k).T if self.slip("B's flag inverted") else right
            if self.slip("A's pitch one too long"):
                left = np.resize(left, (m, k + 1))[:, :k]
            runs = [slice(start, start + share) for start in range(0, k, share)]
            self.reduce(out[item], [[(left[:, run], right[run])] for run in runs])
        if bias is not None and not self.slip("no bias"):
            for rows, columns in self.tiles(m, n):
                values = bias if self.slip("no offset for the bias") else bias[columns.start :]
                if self.slip("bias along the rows"):
                    out[:, rows, columns] += np.resize(bias, m)[rows, None]
                else:
                    out[:, rows, columns] += values[: columns.stop - columns.start]
        return self.finish(out, self.dtype)

    def filter_gradient(self, x: np.ndarray, dy: np.ndarray, layer: "Layer") -> np.ndarray:
        """Share the planes of all items among the cores, in runs or in turn."""
        co, ci, *kernel = layer.weight_shape
        co //= layer.groups
        x = layer.padded(x)
        planes = list(np.ndindex(len(dy), dy.shape[2]))
        if self.rng.random() < 0.3:
            shares = [planes[core :: self.cores] for core in range(self.cores)]
        else:
            share = -(-len(planes) // self.cores)
            shares = [planes[core * share :][:share] for core in range(self.cores)]

        out = self.allocate(layer.groups, co, ci * np.prod(kernel))
        for group in range(layer.groups):
            first = 0 if self.slip("no group offset") else group * ci
            taps = list(np.ndindex(*kernel))[:: -1 if self.slip("taps walked backwards") else 1]
            windows = [x[:, first : first + ci, *layer.window(tap, dy.shape[2:])] for tap in taps]
            patches = np.stack(windows, axis=2)

            def pair(item: int, plane: int, g: int = group, p: np.ndarray = patches) -> tuple:
                gradient = dy[item, g * co : (g + 1) * co, plane].reshape(co, -1)
                if self.slip("dy read with channels last"):
                    gradient = gradient.reshape(-1, co).T
                if self.slip("dy one position late"):
                    gradient = np.roll(gradient, -1, axis=1)
                return gradient, p[item, :, :, plane].reshape(out.shape[2], -1).T

            self.reduce(out[group], [[pair(*each) for each in share] for share in shares])
        return self.finish(out.reshape(layer.weight_shape), np.dtype("float32"))

    def input_gradient(self, dy: np.ndarray, weight: np.ndarray, layer: "Layer") -> np.ndarray:
        """Multiply for one tap at a time, and add the result to the positions that it read."""
        co, ci, *kernel = layer.weight_shape
        co //= layer.groups
        padded = layer.padded(self.allocate(*layer.input_shape))
        taps = list(np.ndindex(*kernel))
        unlucky_tap = taps[self.rng.integers(len(taps))]
        flipped = (self.rng.random(3) < 0.7) * self.slip("kernel not flipped")
        for group, tap in itertools.product(range(layer.groups), taps):
            first = 0 if self.slip("no group offset") else group * co
            a = np.moveaxis(dy[:, first : first + co], 1, -1).reshape(-1, co)
            source = np.where(flipped, np.subtract(kernel, 1) - tap, tap)
            b = weight[group * co : (group + 1) * co, :, *source]
            b = b.reshape(ci, co).T if self.slip("B's flag inverted") else b
            partial = self.on_the_way_out(self.multiply([(a, b)], tap == taps[-1]))
            partial = np.moveaxis(partial.reshape(len(dy), *dy.shape[2:], ci), -1, 1)
            window = layer.window(tap, dy.shape[2:], not self.slip("dilation forgotten"))
            target = padded[:, group * ci : (group + 1) * ci, *window]
            if self.slip("every tap stores") or (self.slip("a tap stores") and tap == unlucky_tap):
                target[:] = 0
            target += partial
            if self.slip("16-bit atomic add"):
                target[:] = target.astype(self.narrow)
        inside = [
            slice(p, p + s) for p, s in zip(layer.padding, layer.input_shape[2:], strict=True)
        ]
        return self.finish(padded[:, :, *inside], self.dtype)


@dataclasses.dataclass(kw_only=True)
class Layer:
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def padded(self, x: np.ndarray) -> np.ndarray:
        return np.pad(x, [(0, 0), (0, 0), *zip(self.padding, self.padding, strict=True)])

    def window(self, tap: tuple, outputs: tuple, dilates: bool = True) -> list[slice]:
        """Give the positions of the padded input that a tap meets."""
        starts = np.multiply(tap, self.dilation if dilates else 1)
        steps = zip(starts, self.stride, outputs, strict=True)
        return [slice(at, at + (count - 1) * step + 1, step) for at, step, count in steps]
