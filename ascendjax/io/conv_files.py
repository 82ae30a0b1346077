"""A convolution's tensors on the host, read from files or drawn from a seed."""

import dataclasses
from pathlib import Path

import numpy as np

from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem, device_shapes
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.io.formatted import read_stored_tensor
from ascendjax.io.tensor_file import TensorFile, open_tensor, require_size
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor

MAX_FLOPS = 2 * 10**13
_DRAW_CHUNK = 2**22


def require_modest(problem: Conv3DProblem) -> None:
    """Refuse, from the shapes alone, what would exhaust memory or patience."""
    for name, shape in device_shapes(problem).items():
        require_size(f"the {name} in {DEVICE_FORMATS[name].name}", shape, problem.dtype)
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

    def header_shape(self, name: str) -> Shape | None:
        shape = self.files[name].shape if name in self.files else None
        return shape if shape and len(shape) > 1 and not self.device_layout else None

    def tensor(self, name: str, problem: Conv3DProblem, seed: int = 0) -> np.ndarray:
        """The input, weight or output in NCDHW. With no file, seeded values from -1 to 1."""
        shape = getattr(problem, f"{name}_shape")
        if name not in self.files:
            return _uniform(shape, problem.dtype, [seed, list(DEVICE_FORMATS).index(name)])
        return self.stored(name, problem).load(self.raw(name, problem))

    def stored(self, name: str, problem: Conv3DProblem, cases: Shape = ()) -> StoredTensor:
        data_format = DEVICE_FORMATS[name] if self.device_layout else DataFormat.NCDHW
        return StoredTensor(data_format, cases, getattr(problem, f"{name}_shape"), problem.dtype)

    def raw(self, name: str, problem: Conv3DProblem, cases: Shape = ()) -> np.ndarray:
        """As the file holds it, with `cases` as leading axes."""
        if name == "bias":
            return self.files[name].read(problem.bias_dtype, (*cases, problem.weight_shape[0]))
        try:
            return read_stored_tensor(self.files[name], self.stored(name, problem, cases))
        except AscendError as error:
            if name != "output":
                raise
            geometry = f"stride {problem.stride} and padding {problem.padding}"
            raise AscendError(f"{error} The convolution has {geometry}.") from None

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
