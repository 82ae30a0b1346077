"""The drift of a pretrained ResNet-18, written as a plain JAX function.

The weights are timm/resnet18.a1_in1k (Ross Wightman, Apache 2.0), from the Hugging Face hub. The
picture is the portrait of Grace Hopper that comes with matplotlib, which is in the public domain.
Usage: python -m experiments.resnet_drift [CHART.png]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.cbook
import matplotlib.image
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from safetensors.numpy import load_file

import ascendjax as aj

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NUMERICS = ({"dtype": "float16"}, {"dtype": "bfloat16"}, {"dtype": "float32", "hf32": True})


def resnet18(weights: dict[str, jax.Array], images: jax.Array) -> jax.Array:
    def layer(x: jax.Array, conv: str, norm: str, stride: int = 1) -> jax.Array:
        kernel = weights[f"{conv}.weight"]
        x = lax.conv_general_dilated(x, kernel, (stride,) * 2, [(kernel.shape[2] // 2,) * 2] * 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, shift = (weights[f"{norm}.{part}"][:, None, None] for part in parts)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + shift

    x = jax.nn.relu(layer(images, "conv1", "bn1", stride=2))
    x = lax.reduce_window(
        x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0)] * 2 + [(1, 1)] * 2
    )
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        out = jax.nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        out = layer(out, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = jax.nn.relu(x + out)
    return x.mean(axis=(2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def main(chart: str | None = None) -> None:
    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights = {name: jnp.asarray(value) for name, value in stored.items() if value.ndim}
    picture = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    picture = jax.image.resize(np.float32(picture[:512]) / 255, (224, 224, 3), "linear")
    images = ((picture - MEAN) / DEVIATION).transpose(2, 0, 1)[None]

    def top_five(logits: jax.Array) -> list[int]:
        return jnp.argsort(-logits[0])[:5].tolist()

    print("ImageNet classes, in float32:", top_five(resnet18(weights, images)))
    reports = [aj.nn.drift(resnet18, **numerics)(weights, images) for numerics in NUMERICS]
    for numerics, report in zip(NUMERICS, reports, strict=True):
        print(repr(report), top_five(aj.nn.emulate(resnet18, **numerics)(weights, images)))
    print(reports[0])
    if chart:
        aj.plot.drift(reports[0]).savefig(chart, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
