"""Fetches the models that the race uses and writes each as NAME.onnx, with its inputs in NAME.npz.

Needs torch, torchvision, timm, transformers and onnxscript.
"""

import argparse
import shutil
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
# Writes a model to a path, and gives its inputs.
Writer = Callable[[Path], Feeds]


class OneOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Reduces a transformers model to one tensor in and its first tensor out."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        # Without a mask, text models look for packed sequences with an op that the older exporter lacks.
        mask = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
        return self.model(x, **mask)[0]


def image() -> Feeds:
    return {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)}


def tokens(count: int) -> Feeds:
    return {"input_ids": np.random.default_rng(0).integers(1000, 30000, (1, count), dtype=np.int64)}


def resnet(depth: int) -> tuple[torch.nn.Module, Feeds]:
    return timm.create_model(f"hf_hub:timm/resnet{depth}.a1_in1k", pretrained=True), image()


def distilgpt2() -> tuple[torch.nn.Module, Feeds]:
    model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return OneOutput(model), tokens(64)


def vit() -> tuple[torch.nn.Module, Feeds]:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return OneOutput(model), image()


def mobilenet_v2() -> tuple[torch.nn.Module, Feeds]:
    """Seeded random weights. One training pass sets the batch statistics, or the activations would vanish."""
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v2(norm_layer=partial(torch.nn.BatchNorm2d, momentum=1.0))
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model, image()


def export(
    load: Callable[[], tuple[torch.nn.Module, Feeds]], path: Path, *, dynamo: bool, open_axes: Sequence[int] = ()
) -> Feeds:
    model, feeds = load()
    torch.onnx.export(
        model.eval(),
        tuple(torch.from_numpy(array) for array in feeds.values()),
        path,
        input_names=list(feeds),
        output_names=["output"],
        dynamo=dynamo,
        opset_version=None if dynamo else 17,
        dynamic_axes={name: {axis: f"size{axis}" for axis in open_axes} for name in feeds} if open_axes else None,
    )
    return feeds


def minilm(file: str, path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)
    ids = tokens(128)["input_ids"]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


MODELS: dict[str, Writer] = {
    "minilm": partial(minilm, "onnx/model.onnx"),
    "minilm-quantized": partial(minilm, "onnx/model_quantized.onnx"),
    "resnet18": partial(export, partial(resnet, 18), dynamo=False),
    "resnet50": partial(export, partial(resnet, 50), dynamo=False),
    "mobilenetv2": partial(export, mobilenet_v2, dynamo=False),
    "distilgpt2": partial(export, distilgpt2, dynamo=False),
    "vit": partial(export, vit, dynamo=False),
    "resnet18-dynamo": partial(export, partial(resnet, 18), dynamo=True),
    "distilgpt2-dynamo": partial(export, distilgpt2, dynamo=True),
    "vit-dynamo": partial(export, vit, dynamo=True),
}


def main(models: dict[str, Writer], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where to write the models")
    parser.add_argument("--only", default="*", metavar="GLOB", help=f"choose among {', '.join(models)}")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, write in models.items():
        # The inputs are written last, so they mark a finished export.
        inputs = args.folder / f"{name}.npz"
        if fnmatchcase(name, args.only) and not inputs.exists():
            feeds: dict[str, Any] = write(inputs.with_suffix(".onnx"))
            np.savez(inputs, **feeds)
            print("wrote", inputs.with_suffix(".onnx"), flush=True)


if __name__ == "__main__":
    main(MODELS, __doc__)
