"""A tiled convolution in NumPy, in which a bug can be planted. It uses none of the package."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

BUGS = (
    *("k_missing", "wrong_k_step", "stale_accumulator", "padding_shifted", "strides_swapped"),
    *("kernel_flipped", "weight_layout", "pad_lanes", "narrow_accumulator", "truncation"),
    "precision_mode",
)


def blocks(size: int, lanes: int) -> int:
    return -(-size // lanes)


def to_hf32(values: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 2**12), exponent - 12)


@dataclasses.dataclass
class Kernel:
    """`t` is a tiling. A bug's own choices, such as its tile and its step, come from `rng`."""

    t: object
    dtype: np.dtype
    hf32: bool
    bug: str | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        t, self.c0 = self.t, 32 // self.dtype.itemsize
        self.ci, self.co = t.orgCi // t.groups, t.orgCo // t.groups
        fills = math.lcm(self.ci, self.c0) // self.ci, math.lcm(self.co, 16) // self.co
        self.together = min(t.groups, math.lcm(*fills))
        self.merged, self.c1 = (
            blocks(t.groups, self.together),
            blocks(self.together * self.ci, self.c0),
        )

    def store(self, x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """NDC1HWC0 and FRACTAL_Z_3D. The bug `pad_lanes` leaves junk where zeros belong."""

        def buffer(*shape: int) -> np.ndarray:
            return (self.rng.uniform(-1, 1, shape) * (self.bug == "pad_lanes")).astype(self.dtype)

        (n, c, d, h, w), (o, i, kd, kh, kw) = np.indices(x.shape), np.indices(weight.shape)
        stored = buffer(len(x), x.shape[2], blocks(x.shape[1], self.c0), *x.shape[3:], self.c0)
        stored[n, d, c // self.c0, h, w, c % self.c0] = x
        depth, n1 = weight.shape[2], blocks(self.together * self.co, 16)
        fractal = buffer(self.merged * depth, self.c1, *weight.shape[3:], n1, 16, self.c0)
        group, place = np.divmod(o // self.co, self.together)
        lane, row = place * self.ci + i, place * self.co + o % self.co
        fractal[
            group * depth + kd, lane // self.c0, kh, kw, row // 16, row % 16, lane % self.c0
        ] = weight
        return stored, fractal

    def run(self, x: np.ndarray, fractal: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
        """The output in NCDHW, from the stored tensors."""
        t, rng = self.t, self.rng
        x, fractal = np.float32(x), self.misread(np.float32(fractal))
        if self.hf32 != (self.bug == "precision_mode"):
            x, fractal = to_hf32(x), to_hf32(fractal)
        patches = self.patches(x)
        matrices = fractal.reshape(self.merged, -1, fractal.shape[4] * 16, self.c0)
        matrices = matrices.swapaxes(2, 3).reshape(self.merged, -1, matrices.shape[2])
        start = np.zeros(t.orgCo, np.float32) if bias is None else np.float32(bias)
        tiles, steps = list(self.tiles(len(x))), blocks(matrices.shape[1], t.kL0)
        # A bug strikes one tile, every tile alike, or a few tiles at a step of their own.
        reach, step, flavour = rng.integers(3), rng.integers(steps), rng.integers(3)
        struck = rng.choice(len(tiles), (1, len(tiles), blocks(len(tiles), 4))[reach], False)
        out, l0c = np.zeros((len(x), t.orgCo, t.orgDo, t.orgHo * t.orgWo), np.float32), None
        for number, (item, group, plane, m, n) in enumerate(tiles):
            bug = self.bug if number in struck or self.bug == "narrow_accumulator" else None
            step = rng.integers(steps) if reach == 2 else step
            first = group * self.together * self.co
            channels = slice(first + n.start, first + n.stop)
            a, b = patches[item, group, plane, m], matrices[group, :, n]
            held = np.zeros((t.mL0, t.nL0), np.float32)
            sums = held[: len(a), : b.shape[1]]
            sums += start[channels]
            if bug == "stale_accumulator" and l0c is not None:
                sums += l0c[: len(a), : b.shape[1]] - start[channels] * (flavour == 0)
            self.multiply(sums, a, b, bug, step, flavour)
            out[item, channels, plane, m], l0c = sums.T, held
        return self.rounded(out).reshape(*out.shape[:3], t.orgHo, t.orgWo)

    def multiply(
        self,
        sums: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        bug: str | None,
        step: int,
        flavour: int,
    ) -> None:
        size, steps = self.t.kL0, blocks(len(b), self.t.kL0)
        a, b = np.pad(a, [(0, 0), (0, -len(b) % size)]), np.pad(b, [(0, -len(b) % size), (0, 0)])
        for index in range(steps):
            pairs = [(index, index)]
            if bug == "k_missing" and (index == step or (flavour == 0 and index > step)):
                pairs = []
            if bug == "wrong_k_step" and index == step:
                other = (index - 1) % steps
                pairs = (pairs * 2, [(index, other)], [(other, index)])[flavour]
            for left, right in pairs:
                sums += a[:, left * size :][:, :size] @ b[right * size :][:size]
            if bug == "narrow_accumulator" and (flavour or (index + 1) * size % self.t.kAL1 == 0):
                sums[:] = sums.astype(self.dtype if self.dtype.itemsize == 2 else "float16")

    def misread(self, fractal: np.ndarray) -> np.ndarray:
        if self.bug == "kernel_flipped":
            axes = [axis for axis in (1, 3, 4) if self.rng.random() < 0.7]
            by_group = fractal.reshape(self.merged, -1, *fractal.shape[1:])
            return np.flip(by_group, axes).reshape(fractal.shape)
        if self.bug == "weight_layout":
            orders = [
                (1, 0, 2, 3, 4, 5, 6),
                (0, 1, 2, 3, 4, 6, 5),
                (0, 2, 3, 1, 4, 5, 6),
                (4, 0, 1, 2, 3, 5, 6),
            ]
            return fractal.transpose(orders[self.rng.integers(4)]).reshape(fractal.shape)
        return fractal

    def patches(self, x: np.ndarray) -> np.ndarray:
        """(item, merged group, plane, position, K)."""
        t, rng = self.t, self.rng
        before = np.array([t.padHead, t.padUp, t.padLeft])
        steps = np.array(
            [[t.strideD, t.strideH, t.strideW], [t.dilationD, t.dilationH, t.dilationW]]
        )
        if self.bug == "padding_shifted":
            axis = rng.integers(3)
            before[axis] += 1 if not before[axis] or rng.random() < 0.5 else -1
            before = np.array([t.padTail, t.padDown, t.padRight]) if rng.random() < 0.3 else before
        if self.bug == "strides_swapped":
            which, pair = rng.integers(2), rng.choice(3, 2, False)
            steps[which, pair] = steps[which, pair[::-1]]
        x = np.pad(
            x, [(0, 0), (0, 1), (0, self.merged * self.c1 - x.shape[2]), (0, 1), (0, 1), (0, 0)]
        )
        outputs, kernel, sizes = (
            (t.orgDo, t.orgHo, t.orgWo),
            (t.kernelD, t.kernelH, t.kernelW),
            (t.orgDi, t.orgHi, t.orgWi),
        )
        group, od, oh, ow, kd, c1, kh, kw = np.indices(
            (self.merged, *outputs, kernel[0], self.c1, *kernel[1:]), sparse=True
        )
        places = []
        for axis, (output, tap) in enumerate(((od, kd), (oh, kh), (ow, kw))):
            at = output * steps[0, axis] - before[axis] + tap * steps[1, axis]
            places.append(np.where((at >= 0) & (at < sizes[axis]), at, sizes[axis]))
        gathered = x[:, places[0], group * self.c1 + c1, places[1], places[2]]
        return gathered.reshape(len(x), self.merged, t.orgDo, t.orgHo * t.orgWo, -1)

    def tiles(self, items: int) -> Iterator[tuple[int, int, int, slice, slice]]:
        t = self.t

        def cut(size: int, *steps: int) -> list[slice]:
            runs = [slice(0, size)]
            for step in filter(None, steps):
                runs = [
                    slice(at, min(at + step, run.stop))
                    for run in runs
                    for at in range(run.start, run.stop, step)
                ]
            return runs

        rows = cut(t.orgHo * t.orgWo, t.singleCoreM, t.mAL1, t.mL0)
        for item, group, plane in np.ndindex(items, self.merged, t.orgDo):
            width = min(self.together * self.co, t.orgCo - group * self.together * self.co)
            pairs = list(itertools.product(rows, cut(width, t.singleCoreCo, t.nBL1, t.nL0)))
            for m, n in (
                pairs if t.iterateMNOrder else sorted(pairs, key=lambda pair: pair[1].start)
            ):
                yield item, group, plane, m, n

    def rounded(self, sums: np.ndarray) -> np.ndarray:
        out = sums.astype(self.dtype)
        if self.bug == "truncation" and self.dtype.itemsize == 2:
            out.view(np.uint16)[np.abs(out.astype(np.float32)) > np.abs(sums)] -= 1
        return out
