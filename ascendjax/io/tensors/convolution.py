"""A convolution's tensors on the host, read from files or drawn from a seed."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ascendjax.conv.problem import (
    DEVICE_FORMATS,
    Conv3DProblem,
    PerAxis,
    along_three_axes,
    as_volume,
    device_shapes,
    storage_of,
)
from ascendjax.conv.tiling.struct import problem_of
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.file import TensorFile, agreed_dtype, open_tensor
from ascendjax.io.tensors.formatted import read_stored_tensor
from ascendjax.io.tensors.size_limit import require_flops, require_size
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.layout.stored import StoredTensor

_VALUES_PER_DRAW = 2**22
"""Values are drawn in float32, so many at a time, to keep a large tensor's peak memory low."""
_SEED_STREAMS = {"input": 0, "weight": 1, "output": 2}
"""Each tensor has a random stream of its own, so that giving one does not change another."""


def check_size_limits(problem: Conv3DProblem) -> None:
    """Refuse, from its shapes alone, a convolution that would take too much memory or time."""
    for name, shape in device_shapes(problem).items():
        require_size(f"the {name} in {DEVICE_FORMATS[name].name}", shape, problem.dtype)
    require_flops("the convolution", problem.flops)


@dataclasses.dataclass(frozen=True)
class ConvFiles:
    """These are the files that the user gave for a convolution."""

    files: dict[str, TensorFile]
    """Each is under "input", "weight", "bias", "scale" or "output". Any of them may be absent."""
    device_layout: bool
    """Whether they are in NDC1HWC0 and FRACTAL_Z_3D, and not in NCDHW."""

    @classmethod
    def open(cls, device_layout: bool, **paths: Path | None) -> "ConvFiles":
        """Open each path that is not None, under the name of its keyword."""
        files = {name: open_tensor(path) for name, path in paths.items() if path is not None}
        return cls(files, device_layout)

    def problem(
        self,
        stored: StoredTiling | None,
        dtype: str | None,
        shapes: Mapping[str, Shape | None],
        steps: Mapping[str, PerAxis],
        groups: int | None = None,
        hf32: bool | None = None,
        stack: Shape = (),
    ) -> Conv3DProblem:
        """Work out the convolution that the user's options, the files and a tiling describe.

        Args:
            stored: the tiling that the user gave, if any.
            dtype, groups, hf32: the user's options, with None for one that was not given.
            shapes: the user's shapes for "input" and "weight", likewise.
            steps: those of "stride", "padding" and "dilation" that the user gave.
            stack: the axis of cases that the input has in front, if any.

        Returns:
            The convolution. Each part is from its option, else from a header, else from the tiling.
        """
        parts: dict[str, Any] = {}
        if stored is not None:
            # Only the sizes are wanted here. The type and the bias are replaced below.
            batch = stored.setting.get("batch", 1)
            parts |= vars(problem_of(stored.tiling, batch, dtype="float16", bias=False))
        given = {name: shapes[name] or self._shape_in_header(name, stack) for name in shapes}
        for name, shape in given.items():
            if shape is None and stored is None:
                raise AscendError(
                    f"give --{name}-shape, an NCDHW .npy file as --{name}, or --tiling."
                )
        parts |= {f"{name}_shape": shape for name, shape in given.items() if shape is not None}
        parts |= steps
        ranks = {len(shape) for shape in given.values() if shape is not None}
        if stored is not None and ranks in ({3}, {4}):
            # The tiling describes a volume, so what the user gave must do so too.
            (rank,) = ranks
            parts |= {name: as_volume(parts[name]) for name in ("input_shape", "weight_shape")}
            parts |= {name: along_three_axes(name, value, rank) for name, value in steps.items()}
        if groups:
            parts["groups"] = groups

        setting = {} if stored is None else stored.setting
        parts["dtype"] = self._choose_dtype(dtype, setting.get("dtype"))
        if hf32 is None:
            hf32 = setting.get("hf32", False) and parts["dtype"] == np.float32
        parts["hf32"] = hf32
        parts["bias"] = "bias" in self.files

        problem = Conv3DProblem(**parts)
        check_size_limits(problem)
        return problem

    def rank(self, shapes: Mapping[str, Shape | None]) -> int:
        """Return the number of axes in which the user described the layer: 3, 4 or 5."""
        for name, shape in shapes.items():
            known = shape or self._shape_in_header(name, stack=())
            if known is not None:
                return len(known)
        return 5

    def _shape_in_header(self, name: str, stack: Shape) -> Shape | None:
        """Return the shape that a file's header gives for one case, with its channels first."""
        if name not in self.files or self.device_layout:
            return None
        shape = self.files[name].shape
        if shape is None or len(shape) <= 1:
            return None
        # Cases are stacked only where there is an output to verify. They may share a weight.
        input_shape = self.files["input"].shape if "input" in self.files else None
        is_stack = bool(stack) and input_shape is not None and len(shape) == len(input_shape)
        has_too_many_axes = len(shape) == 6 and "output" in self.files
        return shape[1:] if is_stack or has_too_many_axes else shape

    def _choose_dtype(self, from_user: str | None, from_tiling: str | None) -> np.dtype:
        """Return the user's type, else a header's, else the tiling's, else float16."""
        # The bias may be wider than the data, so it says nothing. Nor does a scaled output.
        is_scaled = "scale" in self.files
        names = ("input", "weight") if is_scaled else ("input", "weight", "output")
        data_files = [file for name, file in self.files.items() if name in names]
        given = from_user
        if not from_user and from_tiling and all(file.dtype is None for file in data_files):
            given = from_tiling
        return agreed_dtype(given, *data_files, default="int8" if is_scaled else "float16")

    def tensor(self, name: str, problem: Conv3DProblem, seed: int = 0) -> np.ndarray:
        """Return the input, weight or output in NCDHW. With no file, draw it from `seed`."""
        if name in self.files:
            return self.stored(name, problem).load(self.raw(name, problem))
        shape = getattr(problem, f"{name}_shape")
        return _draw_uniform(shape, problem.dtype, [seed, _SEED_STREAMS[name]])

    def bias(self, problem: Conv3DProblem) -> np.ndarray | None:
        """Return the bias in the type that the cube takes, or None if there is none."""
        if "bias" not in self.files:
            return None
        return self.raw("bias", problem)

    def stored(self, name: str, problem: Conv3DProblem, cases: Shape = ()) -> StoredTensor:
        """Return how the file of a tensor is laid out, with `cases` as leading axes."""
        return storage_of(problem, name, self.device_layout, cases)

    def raw(self, name: str, problem: Conv3DProblem, cases: Shape = ()) -> np.ndarray:
        """Return a tensor as its file holds it, with `cases` as leading axes."""
        if name == "bias":
            out_channels = problem.weight_shape[0]
            return self._read_bias(problem, (*cases, out_channels))
        try:
            return read_stored_tensor(self.files[name], self.stored(name, problem, cases))
        except AscendError as error:
            if name != "output":
                raise
            # An output of the wrong size often means that one of these options was forgotten.
            geometry = f"stride {problem.stride} and padding {problem.padding}"
            raise AscendError(f"{error} The convolution has {geometry}.") from None

    def _read_bias(self, problem: Conv3DProblem, shape: Shape) -> np.ndarray:
        """Read the bias, and widen it if it has the data's type, as tables give it for bfloat16."""
        file = self.files["bias"]
        has_data_width = file.mapped.nbytes == math.prod(shape) * problem.dtype.itemsize
        # By its size alone, a float16 bias would pass for a bfloat16 one.
        names_other_type = file.dtype not in (None, problem.dtype) or "_float16" in file.path.name
        has_data_type = has_data_width and not names_other_type
        file_dtype = problem.dtype if has_data_type else problem.bias_dtype
        return file.read(file_dtype, shape).astype(problem.bias_dtype)


def _draw_uniform(shape: Shape, dtype: np.dtype, seed: list[int]) -> np.ndarray:
    """Return a tensor of seeded values from -1 to 1."""
    rng = np.random.default_rng(seed)
    values = np.empty(shape, dtype)
    for start in range(0, values.size, _VALUES_PER_DRAW):
        chunk = values.reshape(-1)[start : start + _VALUES_PER_DRAW]
        chunk[:] = 2 * rng.random(chunk.size, np.float32) - 1
    return values
