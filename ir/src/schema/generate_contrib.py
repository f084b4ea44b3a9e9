"""Writes microsoft.txt and forerunners.txt from the installed onnxruntime's schemas."""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

MICROSOFT = """
    Attention BiasGelu DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul EmbedLayerNormalization FastGelu
    FusedConv FusedGemm FusedMatMul GatherBlockQuantized Gelu GroupQueryAttention MatMulIntegerToFloat MatMulNBits
    MultiHeadAttention QuantizeLinear QuickGelu RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization
"""
FORERUNNERS = "LayerNormalization SimplifiedLayerNormalization"
SCHEMAS = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
# These share their name with a standard op, and so go by their full one.
NAMESAKES = {"Attention", "DequantizeLinear", "Gelu", "QuantizeLinear", "RotaryEmbedding"}


def parameters(formals: list[Any]) -> str:
    return " ".join(f"{p.name}{'?' * (p.option.name == 'Optional')}:{p.typeStr}" for p in formals)


def row(domain: str, name: str) -> str:
    schema = SCHEMAS[domain, name]
    attributes = (f"{k}{'?' * (not a.required)}:{a.type.name.lower()}" for k, a in sorted(schema.attributes.items()))
    variables = (
        f"{t.type_param_str}:{','.join(sorted(it[7:-1] for it in t.allowed_type_strs))}"
        for t in schema.type_constraints
    )
    head = f"{domain}.{name} 1" if name in NAMESAKES else f"{name} 1"
    return "|".join(
        [head, parameters(schema.inputs), parameters(schema.outputs), " ".join(attributes), " ".join(variables)]
    )


for file, domain, names in [("microsoft.txt", "com.microsoft", MICROSOFT), ("forerunners.txt", "", FORERUNNERS)]:
    rows = ["# Written by generate_contrib.py. mod.rs explains the columns.", *(row(domain, n) for n in names.split())]
    Path(__file__).with_name(file).write_text("\n".join(rows) + "\n")
