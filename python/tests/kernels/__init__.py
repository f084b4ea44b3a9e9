"""Faulty and correct kernels in plain PyTorch, each with its reference and an example.

A fault's `report` is the public report that it is modelled on, where there is one. The labels are model-labelled.
"""

from . import attention, later, products, rows
from .case import CASES, Case

__all__ = ["CASES", "Case", "attention", "later", "products", "rows"]
