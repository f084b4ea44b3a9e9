"""Tests of one kernel against its reference, with no tolerance."""

import json
import os
import sys
import tempfile
import time as clock
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tensorproof import _native
from tensorproof._shapes import resized
from tensorproof.errors import InvalidError, WrongResult

Arrays = list[NDArray[Any]]
# The reference in f64, and in its own types.
Guide = tuple[Callable[[Arrays], Arrays | None], Callable[[Arrays], Arrays | None]]
Profile = str | Mapping[str, Any] | None

_USUAL_TIME = 6.0


@dataclass(frozen=True)
class KernelReport:
    """What a pass rests on. It prints as a few lines."""

    text: str
    probes: list[str]
    not_run: list[str]
    undecided: list[str]
    kept: list[str]
    elements: int
    judged: int
    pinned: int
    samples: list[str]
    varies: bool
    remarks: list[str]
    profile: str

    def __str__(self) -> str:
        return self.text


class _Job(NamedTuple):
    """One shape of a check. `context` starts the message of its failure."""

    context: str
    kernel: Callable[..., Any]
    reference: Any
    inputs: Sequence[Any]


class Subject(Protocol):
    """A reference and its example, in the terms of one framework."""

    reference: _native.Reference
    example: Arrays
    names: list[str]
    steering: list[int]
    guide: Guide | None

    def usual_profile(self) -> str: ...
    def results(self, actual: Any) -> Arrays: ...
    def run(self, kernel: Callable[..., Any], inputs: Arrays) -> Arrays | str: ...
    def save(self, inputs: Arrays, folder: Path) -> tuple[Any, Path]: ...
    def estimate_natively(self) -> bool: ...


class ModelSubject:
    """An ONNX model, with NumPy arrays."""

    def __init__(self, model: Any, inputs: Sequence[Any]) -> None:
        self.given = [np.asarray(array) for array in inputs]
        self.example = [np.array(array, order="C") for array in self.given]
        source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        self.reference = _native.Reference.from_model(source, self.example)
        self.names = self.reference.names
        self.steering: list[int] = []
        self.guide: Guide | None = None
        self.buffers = [_with_strides_of(array) for array in self.given]

    def usual_profile(self) -> str:
        return ""

    def estimate_natively(self) -> bool:
        return False

    def results(self, actual: Any) -> Arrays:
        return [np.asarray(array) for array in (actual if isinstance(actual, list | tuple) else [actual])]

    def run(self, kernel: Callable[..., Any], inputs: Arrays) -> Arrays | str:
        for buffer, array in zip(self.buffers, inputs, strict=True):
            buffer[...] = array
        results = self.results(kernel(*self.buffers))
        for name, buffer, array in zip(self.names, self.buffers, inputs, strict=True):
            if buffer.tobytes() != array.tobytes():
                return f"the kernel overwrote its input {name}"
        return results

    def save(self, inputs: Arrays, folder: Path) -> tuple[Any, Path]:
        path = folder / "inputs.safetensors"
        _native.write_tensors(path, self.names, inputs)
        return tuple(inputs), path


def _with_strides_of(array: NDArray[Any]) -> NDArray[Any]:
    """New memory in the same layout, unless that repeats an element."""
    steps = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    span = sum(map(abs, steps)) + array.itemsize
    if array.size == 0 or span < array.nbytes or 0 in array.strides:
        return np.array(array, order="C")
    offset = -sum(step for step in steps if step < 0)
    return np.ndarray(array.shape, array.dtype, np.zeros(span, np.uint8).data, offset, array.strides)


def _is_float(array: NDArray[Any]) -> bool:
    return "float" in array.dtype.name


def _is_function(reference: Any) -> bool:
    if callable(reference) and "torch" not in sys.modules:
        raise InvalidError("a reference is a PyTorch function, or an ONNX model as a path, bytes or a ModelProto")
    return callable(reference)


def _subject(reference: Any, inputs: Sequence[Any]) -> Subject:
    if not _is_function(reference):
        return ModelSubject(reference, inputs)
    from tensorproof._torch.subject import TorchSubject

    return TorchSubject(reference, inputs)


def _changes(profile: Profile, subject: Subject) -> str:
    if profile is None:
        return subject.usual_profile()
    if isinstance(profile, str):
        return profile
    if not isinstance(profile, Mapping):
        raise InvalidError(f"a profile is a name or a dictionary of fields, not {type(profile).__name__}")
    return ",".join(f"{name}={json.dumps(value)}" for name, value in profile.items())


def _conclude(judge: Callable[[], dict[str, Any]], subject: Subject, profile: str, context: str = "") -> KernelReport:
    __tracebackhide__ = True
    try:
        verdict = judge()
    except NotImplementedError as error:
        # A function may do something else in f64, as when it asks for its type's epsilon.
        if "captured wrongly" not in str(error) or not subject.estimate_natively():
            raise
        verdict = judge()
    if "report" in verdict:
        report = KernelReport(text=verdict["text"], profile=profile, **json.loads(verdict["report"]))
        if report.remarks:
            warnings.warn(report.remarks[0], stacklevel=3)
        return report
    text, inputs, path = context + verdict["text"], tuple(verdict["inputs"]), None
    try:
        parent = os.environ.get("TENSORPROOF_FAILURES")
        if parent:
            os.makedirs(parent, exist_ok=True)
        inputs, path = subject.save(
            verdict["inputs"], Path(tempfile.mkdtemp(prefix="tensorproof-", dir=parent or None))
        )
        text += f"\nThe inputs are in {path}"
    except OSError as error:
        text += f"\nThe inputs could not be saved: {error}"
    raise WrongResult(text, probe=verdict["probe"], liberty=verdict["liberty"], inputs=inputs, path=path)


def assert_allowed(actual: Any, reference: Any, *inputs: Any, profile: Profile = None) -> KernelReport:
    """Judges one result, in place of `assert_close`.

    `reference` is a PyTorch function or module, or an ONNX model if `inputs` are NumPy arrays. `profile` is a name such
    as `"h100"` or a dictionary of fields. By default it follows the tensors' device and PyTorch's settings.

    Raises `AssertionError` if `actual` is wrong, and `tensorproof.Error` if too little could be checked.
    """
    __tracebackhide__ = True
    subject = _subject(reference, inputs)
    changes, results = _changes(profile, subject), subject.results(actual)

    def judge() -> dict[str, Any]:
        return subject.reference.assert_allowed(results, subject.guide, subject.example, changes)

    return _conclude(judge, subject, changes)


def check_kernel(
    kernel: Callable[..., Any],
    reference: Any,
    *example_inputs: Any,
    profile: Profile = None,
    time: float | None = None,
    seed: int = 0,
    keep: Iterable[int | str] = (),
    vary: Sequence[str | None] | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
    gradients: bool = False,
) -> KernelReport:
    """Calls `kernel` on inputs like the example's, and judges each result against `reference`.

    `reference` and `profile` are as for `assert_allowed`. No probe starts after `time` seconds. The inputs in `keep`,
    by name or position, stay as in the example. `vary` names the axes of each input, as in `("rows n", "n")`, with `_`
    for one that is fixed; each name is then also tried at other sizes, or at its `sizes`. With `gradients`, those of
    the float inputs are judged too.

    Raises `AssertionError` if a result is wrong, and `tensorproof.Error` if too little could be checked.
    """
    __tracebackhide__ = True
    if time is not None and not time > 0:
        raise InvalidError(f"time must be above 0, not {time}")
    keep = [keep] if isinstance(keep, int | str) else list(keep)
    jobs = [_Job("", kernel, reference, example_inputs)]
    for what, inputs in resized(example_inputs, vary, sizes):
        jobs.append(_Job(f"With {what}, a ", kernel, reference, inputs))
    if gradients:
        if not _is_function(reference):
            raise InvalidError("gradients need a PyTorch reference")
        from tensorproof._torch.gradients import differentiated

        jobs += [
            _Job((job.context or "A ") + "gradient is a ", *differentiated(job.kernel, job.reference, job.inputs))
            for job in jobs
        ]
    reports: list[KernelReport] = []
    for job in jobs:
        # Further shapes share a second helping of the usual time.
        share = time / len(jobs) if time is not None else None
        spent = 0.0 if not reports else _USUAL_TIME * (1 - 1 / (len(jobs) - 1))
        reports.append(_check(job, profile, share, spent, seed, keep))
    return reports[0] if len(reports) == 1 else _joined(reports, [context for context, *_ in jobs])


def _check(
    job: _Job, profile: Profile, time: float | None, spent: float, seed: int, keep: Sequence[int | str]
) -> KernelReport:
    __tracebackhide__ = True
    start, (context, kernel, reference, inputs) = clock.monotonic(), job
    subject = _subject(reference, inputs)
    changes, kept = _changes(profile, subject), set(subject.steering)
    if steered := [subject.names[at] for at in kept if subject.example[at].size > 1 and _is_float(subject.example[at])]:
        warnings.warn(
            f"{', '.join(steered)} cannot be varied: the reference reads its values into Python", stacklevel=3
        )
    for which in keep:
        if which not in subject.names and which not in range(len(subject.names)):
            raise InvalidError(f"there is no tensor {which!r} to keep; there are: {', '.join(subject.names)}")
        kept.add(subject.names.index(which) if isinstance(which, str) else which)
    calls = 0

    def run(arrays: Arrays) -> Arrays | str:
        nonlocal calls
        calls += 1
        try:
            return subject.run(kernel, arrays)
        except Exception as error:
            if calls == 1:
                raise
            return f"the kernel raised {type(error).__name__}: {error}"

    def judge() -> dict[str, Any]:
        used = spent + clock.monotonic() - start
        return subject.reference.check(
            run, subject.guide, subject.example, changes, time, used, seed, sorted(kept), subject.names
        )

    return _conclude(judge, subject, changes, context)


def _joined(reports: list[KernelReport], contexts: list[str]) -> KernelReport:
    def total(field: str) -> Any:
        values = [getattr(report, field) for report in reports]
        return sum(values[1:], values[0])

    lists = ("probes", "not_run", "undecided", "samples", "remarks", "elements", "judged", "pinned")
    labels = (context.removesuffix(" is a ").removesuffix(", a ") or "The example" for context in contexts)
    return KernelReport(
        text="\n".join(f"{label}: {report}" for label, report in zip(labels, reports, strict=True)),
        kept=reports[0].kept,
        varies=any(report.varies for report in reports),
        profile=reports[0].profile,
        **{field: total(field) for field in lists},
    )
