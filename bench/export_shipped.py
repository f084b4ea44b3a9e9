"""Makes the files of the `shipped` and `others` suites, each with the tool that publishers use for it.

Needs what `bench.export_models` does, onnxruntime, and onnxruntime-genai without its dependencies.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from bench.export_models import Feeds, OneOutput, Writer, export, main, mobilenet_v2, resnet

# Rewrites a model's file, given its inputs.
Conversion = Callable[[Path, Feeds], None]

TEXT = "A runtime is right when every result is one that the arithmetic allows, whatever the order of its sums."


def token_ids(repository: str) -> Feeds:
    ids = transformers.AutoTokenizer.from_pretrained(repository)(TEXT).input_ids
    return {"input_ids": np.array([ids], np.int64)}


def minilm(file: str, path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)
    feeds = token_ids("sentence-transformers/all-MiniLM-L6-v2")
    ids = feeds["input_ids"]
    return feeds | {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def encoder(repository: str, path: Path) -> Feeds:
    model = OneOutput(transformers.AutoModel.from_pretrained(repository, attn_implementation="eager"))
    return export(lambda: (model, token_ids(repository)), path, dynamo=False, open_axes=[1])


def decoder(size: str, precision: str, path: Path) -> Feeds:
    repository = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    # To import the package would load its native library, which the builder does not need.
    builder = importlib.metadata.distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models/builder.py")
    with tempfile.TemporaryDirectory() as folder:
        choices = {"model_name": repository, "output": folder, "cache_dir": folder, "precision": precision}
        choices |= {"execution_provider": "cpu", "extra_options": "hf_token=false"}
        subprocess.run([sys.executable, str(builder), *(f"--{k}={v}" for k, v in choices.items())], check=True)
        model = onnx.load(Path(folder, "model.onnx"))
    onnx.save(model, path)
    config, feeds = transformers.AutoConfig.from_pretrained(repository), token_ids(repository)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    caches = {it.name: empty for it in model.graph.input if it.name.startswith("past")}
    return feeds | {"attention_mask": np.ones_like(feeds["input_ids"])} | caches


def piper(path: Path) -> Feeds:
    shutil.copyfile(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path
    )
    # A blank follows each phoneme. Without noise, runtimes can be compared.
    ids = [1, *(it for phoneme in [31, 61, 26, 38, 59, 60] for it in (0, phoneme)), 0, 2]
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids], np.int64), "input_lengths": np.array([len(ids)], np.int64), "scales": scales}


def kokoro(file: str, path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}.onnx"), path)
    voice = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    phonemes = np.array([[0, 62, 156, 86, 56, 61, 85, 0]], np.int64)
    return {"input_ids": phonemes, "style": voice, "speed": np.ones(1, np.float32)}


def to_f16(path: Path, _: Feeds) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def to_4_bits(path: Path, _: Feeds) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def to_int8(path: Path, _: Feeds) -> None:
    quantization.quantize_dynamic(onnx.load(path), path)


class OneBatch(quantization.CalibrationDataReader):  # type: ignore[misc, unused-ignore]
    def __init__(self, feeds: Feeds) -> None:
        self.left = [feeds]

    def get_next(self) -> Feeds | None:
        return self.left.pop() if self.left else None


def to_qdq(path: Path, feeds: Feeds) -> None:
    quantization.quantize_static(onnx.load(path), path, OneBatch(feeds))


def fuse(path: Path, _: Feeds) -> None:
    optimizer.optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=1).save_model_to_file(
        str(path)
    )


def converted(write: Writer, *conversions: Conversion) -> Writer:
    def write_and_convert(path: Path) -> Feeds:
        feeds = write(path)
        for convert in conversions:
            convert(path, feeds)
        return feeds

    return write_and_convert


MINILM, E5 = partial(minilm, "model"), partial(encoder, "intfloat/e5-small-v2")
image_model = partial(export, dynamo=False, open_axes=[2, 3])

MODELS: dict[str, Writer] = {
    "minilm": MINILM,
    "minilm-fused": converted(MINILM, fuse),
    "minilm-f16": converted(MINILM, to_f16),
    "minilm-q4": converted(MINILM, to_4_bits),
    "minilm-q4f16": converted(MINILM, to_4_bits, to_f16),
    "minilm-int8": partial(minilm, "model_quantized"),
    "minilm-qdq": converted(MINILM, to_qdq),
    "smollm2": partial(decoder, "135M", "fp32"),
    "smollm2-q4": partial(decoder, "135M", "int4"),
    "piper": piper,
    "kokoro": partial(kokoro, "model"),
    "kokoro-int8": partial(kokoro, "model_quantized"),
    "smollm2-360m-q4": partial(decoder, "360M", "int4"),
    "resnet50-qdq": converted(partial(image_model, partial(resnet, 50)), to_qdq),
    "mobilenetv2-qdq": converted(partial(image_model, mobilenet_v2), to_qdq),
    "distilbert-int8": converted(partial(encoder, "distilbert/distilbert-base-uncased"), to_int8),
    "e5-fused": converted(E5, fuse),
    "e5-f16": converted(E5, to_f16),
}

if __name__ == "__main__":
    main(MODELS, __doc__)
