"""`tensorproof check` as a function, for test suites."""

import json
from types import ModuleType
from typing import Any

from tensorproof._command import run
from tensorproof.errors import Error


def check(backend: str | ModuleType | None = None, **options: Any) -> dict[str, Any]:
    """Runs a campaign and returns its report.

    Raises `AssertionError` if there is an unexpected finding,
    and `tensorproof.Error` if there is none but part of the job was not done.

    `backend` is as for `--backend`, or a module with ONNX's backend interface. `rewriter` is as for `--rewriter`, or a
    function at the top level of a module. Each other keyword is an option of the command too,
    such as `time=10`, `only=["conv", "pool"]`, `strict=True` or `profile={"flush_subnormals": True}`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    done = run("check", {"backend": backend, **options})
    report: dict[str, Any] = json.loads(done.stdout)
    if done.returncode == 1:
        findings = (finding for finding in report["findings"] if finding["known"] is None)
        raise AssertionError("\n\n".join("{name}: {message}\n{case}\n{command}".format_map(f) for f in findings))
    if done.returncode == 3:
        parts = (part for part in report.get("unchecked", []) if part["known"] is None)
        left = [f"not checked: {part['message']} {part['properties'][:5] or ''}".strip() for part in parts]
        raise Error("\n".join(left) or done.stderr.strip())
    return report
