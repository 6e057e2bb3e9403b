"""Time whole processes, and print what was found."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

STREAMELM = [sys.executable, "-m", "streamelm_cli"]
ROOT = Path(__file__).parents[1]

# The first two halve BLAS's speed, which would flatter us; the third slows every start.
_UNWANTED = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNWANTED}


class Run(NamedTuple):
    seconds: float
    peak: int  # bytes
    printed: str


def timed(*words: Any, **more_environment: str) -> Run:
    started, peak = time.perf_counter(), 0
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(
        list(map(str, words)), cwd=ROOT, env=ENVIRONMENT | more_environment, **pipes
    ) as process:
        while True:
            try:
                printed, errors = process.communicate(timeout=0.05)
                break
            except subprocess.TimeoutExpired:  # Linux keeps the high-water mark
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, 1024 * int(f"{status}VmHWM: 0".split("VmHWM:")[1].split()[0]))
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{errors}")
    return Run(time.perf_counter() - started, peak, printed)


def print_row(cells: Iterable[Any], *, is_header: bool = False) -> None:
    cells = list(map(str, cells))
    print(f"| {' | '.join(cells)} |" + f"\n|{'---|' * len(cells)}" * is_header, flush=True)
