"""`tensorproof check` as a function, for test suites."""

import json
import os
import subprocess
import sys
from types import ModuleType
from typing import Any

from tensorproof.errors import Error


def check(backend: str | ModuleType = "engine", **options: Any) -> dict[str, Any]:
    """Runs a campaign and returns its report.

    Raises `AssertionError` if there is an unexpected finding,
    and `tensorproof.Error` if there is none but part of the job was not done.

    `backend` is as for `--backend`, or a module with ONNX's backend interface. Each keyword is an option of the
    command, such as `time=10`, `only=["conv", "pool"]`, `strict=True` or `profile={"flush_subnormals": True}`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    name = backend if isinstance(backend, str) else f"python:{backend.__name__}"
    command = [sys.executable, "-m", "tensorproof", "check", "--json", f"--backend={name}", *_flags(options)]
    # The backend runs in processes of its own, which must find what this one does.
    environment = {"TENSORPROOF_PYTHON": sys.executable, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        command, check=False, capture_output=True, encoding="utf-8", errors="replace", env=environment
    )
    if done.returncode not in (0, 1, 3) or not done.stdout:
        raise Error(done.stderr.strip() or f"the campaign ended with status {done.returncode}")
    report: dict[str, Any] = json.loads(done.stdout)
    if done.returncode == 1:
        findings = (finding for finding in report["findings"] if finding["known"] is None)
        raise AssertionError("\n\n".join("{name}: {message}\n{case}\n{command}".format_map(f) for f in findings))
    if done.returncode == 3:
        parts = (part for part in report.get("unchecked", []) if part["known"] is None)
        left = [f"not checked: {part['message']} {part['properties'][:5] or ''}".strip() for part in parts]
        raise Error("\n".join(left) or done.stderr.strip())
    return report


def _flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, dict):
            given = [f"{key}={json.dumps(value) if isinstance(value, bool) else value}" for key, value in given.items()]
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                flags.append(flag if value is True else f"{flag}={value}")
    return flags
