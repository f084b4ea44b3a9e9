"""Whole models, from the folder that `bench.export_models` fills."""

from pathlib import Path

import numpy as np

from bench.problem import Problem
from bench.workload import Workload, Yardstick

HEADLINE_TARGETS = {"resnet18": 1.5, "resnet50": 1.2, "minilm": 1.1, "distilgpt2": 1.1}


def workload(inputs: Path) -> Workload:
    name = inputs.stem
    return Workload(
        name,
        lambda: Problem(str(inputs.with_suffix(".onnx")), dict(np.load(inputs))),
        HEADLINE_TARGETS.get(name, 1.0),
        Yardstick.UNOPTIMISED if name.endswith("quantized") else Yardstick.PEER,
    )


def workloads(folder: Path | None) -> list[Workload]:
    return [workload(inputs) for inputs in sorted(folder.glob("*.npz"))] if folder else []


def headline_workloads(folder: Path | None) -> list[Workload]:
    return [model for model in workloads(folder) if model.name in HEADLINE_TARGETS]
