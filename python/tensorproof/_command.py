"""Running the command, for the functions that stand for its subcommands."""

import json
import os
import subprocess
import sys
from types import FunctionType, ModuleType
from typing import Any

from tensorproof.errors import Error


def run(subcommand: str, options: dict[str, Any], *paths: str) -> "subprocess.CompletedProcess[str]":
    """Runs it with `--json`, and raises `Error` unless it comes to a report."""
    __tracebackhide__ = True
    command = [sys.executable, "-m", "tensorproof", subcommand, "--json", *_flags(options), "--", *paths]
    # The backend runs in processes of its own, which must find what this one does.
    environment = {"TENSORPROOF_PYTHON": sys.executable, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        command, check=False, capture_output=True, encoding="utf-8", errors="replace", env=environment
    )
    if done.returncode not in (0, 1, 3) or not done.stdout:
        raise Error(done.stderr.strip() or f"{subcommand} ended with status {done.returncode}")
    return done


def _flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, ModuleType):
            given = f"python:{given.__name__}"
        if isinstance(given, FunctionType):
            given = f"python:{given.__module__}:{given.__qualname__}"
        if isinstance(given, dict):
            given = [f"{key}={json.dumps(value) if isinstance(value, bool) else value}" for key, value in given.items()]
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                flags.append(flag if value is True else f"{flag}={value}")
    return flags
