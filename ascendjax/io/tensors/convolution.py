"""A convolution's tensors on the host, read from files or drawn from a seed."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem, PerAxis, device_shapes, storage_of
from ascendjax.conv.tiling.problem_fields import problem_of
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.file import TensorFile, agreed_dtype, open_tensor, require_size
from ascendjax.io.tensors.formatted import read_stored_tensor
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.layout.stored import StoredTensor

MAX_FLOPS = 2 * 10**13
_DRAW_CHUNK = 2**22


def require_modest(problem: Conv3DProblem) -> None:
    """Refuse, from the shapes alone, what would exhaust memory or patience."""
    for name, shape in device_shapes(problem).items():
        require_size(f"the {name} in {DEVICE_FORMATS[name].name}", shape, problem.dtype)
    require_quick(problem)


def require_quick(problem: Conv3DProblem) -> None:
    if problem.flops > MAX_FLOPS:
        raise AscendError(
            f"the convolution takes {problem.flops / 1e12:.1f} TFLOP, and the limit is "
            f"{MAX_FLOPS // 10**12}; split the batch or the depth."
        )


@dataclasses.dataclass(frozen=True)
class ConvFiles:
    """Those of "input", "weight", "bias" and "output" that the user gave."""

    files: dict[str, TensorFile]
    device_layout: bool

    @classmethod
    def open(cls, device_layout: bool, **paths: Path | None) -> "ConvFiles":
        files = {name: open_tensor(path) for name, path in paths.items() if path is not None}
        return cls(files, device_layout)

    @property
    def data_files(self) -> list[TensorFile]:
        """Those that hold the convolution's own dtype."""
        return [file for name, file in self.files.items() if name != "bias"]

    def _header_shape(self, name: str) -> Shape | None:
        shape = self.files[name].shape if name in self.files else None
        if not shape or len(shape) == 1 or self.device_layout:
            return None
        is_stack = len(shape) == 6 and "output" in self.files
        return shape[1:] if is_stack else shape

    def problem(
        self,
        stored: StoredTiling | None,
        dtype: str | None,
        shapes: Mapping[str, Shape | None],
        steps: Mapping[str, PerAxis],
        groups: int | None = None,
        hf32: bool | None = None,
    ) -> Conv3DProblem:
        """The convolution that the user's options, the files and a tiling describe together.

        Each part comes from its argument, else from a .npy header, else from the tiling.
        """
        parts: dict[str, Any] = {}
        if stored is not None:
            parts |= vars(problem_of(stored.tiling, stored.setting.get("batch", 1), "half", False))
            if not any(file.dtype for file in self.data_files):
                dtype = dtype or stored.setting.get("dtype")
        for name in ("input", "weight"):
            if (shape := shapes[name] or self._header_shape(name)) is not None:
                parts[f"{name}_shape"] = shape
            elif stored is None:
                raise AscendError(
                    f"give --{name}-shape, an NCDHW .npy file as --{name}, or --tiling."
                )
        parts |= steps
        parts["dtype"] = agreed_dtype(dtype, *self.data_files, default="float16")
        parts["groups"] = groups or parts.get("groups", 1)
        runs_as_hf32 = stored is not None and stored.setting.get("hf32", False)
        parts["hf32"] = runs_as_hf32 and parts["dtype"] == np.float32 if hf32 is None else hf32
        parts["bias"] = "bias" in self.files
        problem = Conv3DProblem(**parts)
        require_modest(problem)
        return problem

    def tensor(self, name: str, problem: Conv3DProblem, seed: int = 0) -> np.ndarray:
        """The input, weight or output in NCDHW. With no file, seeded values from -1 to 1."""
        shape = getattr(problem, f"{name}_shape")
        if name not in self.files:
            return _uniform(shape, problem.dtype, [seed, list(DEVICE_FORMATS).index(name)])
        return self.stored(name, problem).load(self.raw(name, problem))

    def stored(self, name: str, problem: Conv3DProblem, cases: Shape = ()) -> StoredTensor:
        return storage_of(problem, name, self.device_layout, cases)

    def raw(self, name: str, problem: Conv3DProblem, cases: Shape = ()) -> np.ndarray:
        """As the file holds it, with `cases` as leading axes."""
        if name == "bias":
            return self._read_bias(problem, (*cases, problem.weight_shape[0]))
        try:
            return read_stored_tensor(self.files[name], self.stored(name, problem, cases))
        except AscendError as error:
            if name != "output":
                raise
            geometry = f"stride {problem.stride} and padding {problem.padding}"
            raise AscendError(f"{error} The convolution has {geometry}.") from None

    def _read_bias(self, problem: Conv3DProblem, shape: Shape) -> np.ndarray:
        """Tables give bfloat16 data a bfloat16 bias, which is widened."""
        file = self.files["bias"]
        is_narrow = file.mapped.nbytes == math.prod(shape) * problem.dtype.itemsize
        # By its size alone, a float16 bias would pass for a bfloat16 one.
        is_other = file.dtype not in (None, problem.dtype) or "_float16" in file.path.name
        stored = problem.dtype if is_narrow and not is_other else problem.bias_dtype
        return file.read(stored, shape).astype(problem.bias_dtype)

    def bias(self, problem: Conv3DProblem) -> np.ndarray | None:
        if "bias" not in self.files:
            return None
        return self.raw("bias", problem)


def _uniform(shape: Shape, dtype: np.dtype, seed: list[int]) -> np.ndarray:
    rng, values = np.random.default_rng(seed), np.empty(shape, dtype)
    for start in range(0, values.size, _DRAW_CHUNK):
        chunk = values.reshape(-1)[start : start + _DRAW_CHUNK]
        chunk[:] = 2 * rng.random(chunk.size, np.float32) - 1
    return values
