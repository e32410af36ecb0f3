"""The thread finding, on real traces of one script."""

import json
import os
import subprocess
import sys

import pytest
from support import hotfuse

SCRIPT = """\
import torch

x = torch.randn(200, 200)
with torch.profiler.profile(with_stack=True, record_shapes=True) as profiler:
    for _ in range(200):
        y = (x + x) * x
profiler.export_chrome_trace("trace.json")
"""


def thread_findings(folder, n_threads):
    """From a run on two cores at most."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    launch = (
        f"import os, runpy; os.sched_setaffinity(0, {cores}); import torch; "
        f"torch.set_num_threads({n_threads}); runpy.run_path('train.py')"
    )
    subprocess.run([sys.executable, "-c", launch], cwd=folder, check=True)
    flags = ["--profile", "trace.json", "--select", "thread-overhead", "--format", "json"]
    return json.loads(hotfuse("check", *flags, folder=folder))["findings"]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path


def test_one_thread_has_no_finding(project):
    assert thread_findings(project, 1) == []


def test_too_many_threads_are_found_and_the_fix_ends_that(project):
    found = {(finding["rule"], finding["line"]) for finding in thread_findings(project, 8)}
    assert found == {("thread-overhead", 6), ("set-num-threads", 1)}
    hotfuse("check", "--profile", "trace.json", "--fix", "--unsafe-fixes", folder=project)
    assert "torch.set_num_threads(1)" in (project / "train.py").read_text()
    assert thread_findings(project, 8) == []
