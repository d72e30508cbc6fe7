"""The bundle's run script, over programs that only say what they were asked."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from daemons import PATIENCE_S

PROGRAMS = {
    "bin/gpu-check": """case $1 in
        describe) echo "a pretended GPU" ;;
        list-safe) echo safe-check ;;
        list-stalling) echo stalling-check ;;
        stalling-check) exit 3 ;;
    esac""",
    "bin/gpu-time": "",
    "bin/lpsd": "",
    "tools/nvidia-smi": "",
    "tools/compute-sanitizer": "",
    "tools/ncu": 'echo "ncu $* $NCU_SAYS"; [ -z "$NCU_SAYS" ]',
    "tools/python3": """case $* in
        *flashinfer.py*) exit 1 ;;
        *"import torch"*) sleep "${IMPORT_TAKES:-0}" ;;
    esac""",
}


@pytest.fixture
def run(tmp_path):
    for name, text in PROGRAMS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    shutil.copy(Path(__file__).parents[2] / "bench/gpu/run", tmp_path)

    def started(report, **env):
        """The exit status, and the summary as {step: outcome}."""
        env["PATH"] = f"{tmp_path}/tools:{os.environ['PATH']}"
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_S}
        ended = subprocess.run(
            ["../run", report], cwd=tmp_path / "bin", env=env, check=False, **options
        )
        lines = re.findall(
            r"^(passed|skipped|FAILED|NOT RUN) +([^:(\n]*[^:( \n])", ended.stdout, re.M
        )
        return ended.returncode, {step: outcome for outcome, step in lines}

    return started


def test_timings_come_before_whatever_can_hang_and_a_failure_stops_nothing(run, tmp_path):
    status, summary = run("new folder/h100.txt")
    steps = list(summary)
    assert steps[:3] == ["self-check", "times of every setting", "times of every size"]
    assert steps.index("beside FlashInfer") < steps.index("ncu profile") < steps.index("safe-check")
    assert steps.index("safe-check") < steps.index("round trips") < steps.index("stalling-check")
    others = {step: outcome for step, outcome in summary.items() if outcome != "passed"}
    assert others == {"beside FlashInfer": "skipped", "stalling-check": "FAILED"}
    assert (status, steps[-1]) == (1, "compute-sanitizer synccheck")
    report = (tmp_path / "bin/new folder/h100.txt").read_text()
    assert f"--export {tmp_path}/bin/new folder/h100.ncu-rep" in report
    assert "1 failed" in report


def test_a_slow_import_is_waited_for_past_the_limit(run, tmp_path):
    outcome = run(tmp_path, STEPS="beside PyTorch", LIMIT_S="3", IMPORT_TAKES="3")
    assert outcome == (0, {"beside PyTorch": "passed"})
    assert "0 failed" in (tmp_path / "gpu-report.txt").read_text()


@pytest.mark.parametrize(
    ("says", "outcome"), [("ERR_NVGPUCTRPERM", "skipped"), ("other", "FAILED")]
)
def test_a_profiler_that_fails(run, says, outcome):
    assert run("report", STEPS="ncu", NCU_SAYS=says)[1] == {"ncu profile": outcome}
