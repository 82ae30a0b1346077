"""`drift` on two pretrained PyTorch models, against plain emulation and against casting them.

The models come from the Hugging Face hub, and are under Apache 2.0. The picture is the portrait of
Grace Hopper that comes with matplotlib, which is in the public domain.
Usage: python -m experiments.pretrained [CHART.png]
"""

import copy
import sys
import time

import matplotlib.cbook
import matplotlib.image
import torch
import transformers

import ascendjax as aj
from experiments.common import peak_gb, print_header, print_machine, print_row

MODELS = ("microsoft/resnet-50", "facebook/dinov2-small")


class RoundedProducts(torch.overrides.TorchFunctionMode):
    """The scope "cube" in a few lines, which share nothing with the package."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, function, types, args=(), kwargs=None):  # noqa: ANN001, ANN204
        if function.__name__ not in ("conv2d", "linear", "matmul"):
            return function(*args, **(kwargs or {}))
        rounded = [each.to(self.dtype).float() if torch.is_tensor(each) else each for each in args]
        return function(*rounded, **(kwargs or {})).to(self.dtype).float()


def photograph() -> torch.Tensor:
    picture = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    image = torch.tensor(picture[:512]).permute(2, 0, 1)[None] / 255
    image = torch.nn.functional.interpolate(image, 224, mode="bilinear", antialias=True)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (image - mean) / deviation


def compare(name: str, dtype_name: str, image: torch.Tensor) -> aj.nn.Drift:
    """Print a row for one model and type. Errors are those of its last hidden state."""
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager").eval()
    dtype = getattr(torch, dtype_name)

    def features(image: torch.Tensor, model: torch.nn.Module = model) -> torch.Tensor:
        return model(image).last_hidden_state

    start = time.perf_counter()
    cube = aj.nn.drift(features, dtype=dtype_name, scope="cube")(image)
    seconds = time.perf_counter() - start
    peak = peak_gb()
    whole = aj.nn.drift(features, dtype=dtype_name, scope="model")(image)
    worst = sorted(cube.layers, key=lambda layer: -layer.blame)[:2]
    keep = [layer.name for layer in worst]

    with torch.no_grad():
        true = features(image)
        with RoundedProducts(dtype):
            by_hand = features(image)
        cast = features(image.to(dtype), copy.deepcopy(model).to(dtype))
        cured = aj.nn.emulate(features, dtype=dtype_name, scope="cube", keep=keep)(image)
    by_hand, cast, cured = (
        float((each.float() - true).norm() / true.norm()) for each in (by_hand, cast, cured)
    )
    errors = (f"{each:.1e}" for each in (cube.output_error, by_hand, whole.output_error, cast))
    shares = (sum(layer.blame for layer in worst), 1 - (cured / cube.output_error) ** 2)
    print_row(
        [
            name,
            dtype_name,
            *errors,
            *(f"{each:.0%}" for each in shares),
            f"{seconds:.0f}",
            f"{peak:.1f}",
        ]
    )
    return cube


def main(chart: str | None = None) -> None:
    print_machine("torch", "transformers")
    titles = ('"cube"', "By hand", '"model"', "Cast", "Blame of two", "Cured", "s", "Peak GB")
    print_header("Model", "Type", *titles)
    image = photograph()
    reports = [compare(name, dtype, image) for name in MODELS for dtype in ("float16", "bfloat16")]
    print("\n".join(reports[0].explain().splitlines()[:12]))
    if chart:
        aj.plot.drift(reports[0]).savefig(chart, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
