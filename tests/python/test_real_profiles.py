"""Third-party recordings from real devices, against the releases that they were recorded with.

They are not in this repository. Set HOTFUSE_PROFILES to a folder of them.
"""

import ast
import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT, hotfuse, hotspots
from test_neovim import fix_in_neovim

PROFILES = Path(os.environ.get("HOTFUSE_PROFILES", "")).resolve()
QWEN2 = "transformers/models/qwen2/modeling_qwen2.py"

pytestmark = [
    pytest.mark.skipif("HOTFUSE_PROFILES" not in os.environ, reason="HOTFUSE_PROFILES is not set"),
    # They share their downloads.
    pytest.mark.xdist_group("releases"),
]


def released_file(requirement, path):
    folder = ROOT / ".tools" / "releases" / requirement
    if not (folder / path).exists():
        download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--python-version", "3.11"]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", folder, requirement], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extract(path, folder)
    return folder / path


def totals(sites, group, field):
    sums = Counter()
    for site in sites:
        sums[site[group]] += site[field]
    return {key: round(total, 3) for key, total in sums.items() if total}


def test_alexnet_on_ascend_has_its_cost_per_line():
    source = released_file("torchvision==0.16.0", "torchvision/models/alexnet.py")
    sites = hotspots(source, profile=PROFILES / "ascend-text-level1")["sites"]
    assert totals(sites, "line", "forward_us") == {48: 1687.609, 49: 67.742, 51: 558.910}
    assert totals(sites, "line", "backward_us") == {48: 2658.326, 49: 61.702, 51: 645.189}
    assert totals(sites, "line", "kernels") == {48: 34 + 67, 49: 3 + 3, 51: 9 + 18}


def test_qwen2s_norm_splits_into_its_eight_operators():
    sites = hotspots(released_file("transformers==4.49.0", QWEN2), profile=PROFILES / "cuda-2025-qwen2")[
        "sites"
    ]
    assert totals(sites, "function", "forward_us")["Qwen2RMSNorm.forward"] == 7377.993
    norm = [site for site in sites if site["function"] == "Qwen2RMSNorm.forward"]
    assert [(site["precision"], site["calls"]) for site in norm] == [("expression", 49)] * 8
    operators = sorted(site["op"].removeprefix("aten::") for site in norm)
    assert operators == ["add", "mean", "mul", "mul", "pow", "rsqrt", "to", "to"]


def test_fixes_for_cuda_cover_45_percent_of_qwen2s_step(tmp_path):
    (tmp_path / QWEN2).parent.mkdir(parents=True)
    shutil.copy(released_file("transformers==4.49.0", QWEN2), tmp_path / QWEN2)
    flags = [QWEN2, "--profile", PROFILES / "cuda-2025-qwen2", "--format", "json"]
    # The fix for the whole block overlaps the others.
    found = json.loads(hotfuse("check", *flags, "--ignore", "uncompiled-block", folder=tmp_path))["findings"]
    fixed = [finding for finding in found if finding["fix"] and finding["cost_us"]]
    lines = [line for finding in fixed for line in range(finding["line"], finding["end_line"] + 1)]
    assert len(lines) == len(set(lines))
    step_us = json.loads(hotfuse("hotspots", *flags, folder=tmp_path))["summary"]["step_us"]
    assert sum(finding["cost_us"] for finding in fixed) >= 0.45 * step_us


def test_qwen2s_peak_is_its_allocators_and_mostly_its_cache():
    found = hotspots(released_file("transformers==4.49.0", QWEN2), profile=PROFILES / "cuda-2025-qwen2")
    assert found["memory"]["peak_bytes"] == sum(found["memory"]["peak_parts"].values()) == 2088508416
    by_line = totals(found["sites"], "line", "peak_bytes")
    # The keys and the values of 24 layers.
    assert by_line[91] == by_line[164] == 24 * 18317312


@pytest.mark.parametrize("export", ["text", "db"])
def test_alexnets_peak_on_ascend_holds_its_gradients(export):
    source = released_file("torchvision==0.16.0", "torchvision/models/alexnet.py")
    found = hotspots(source, profile=PROFILES / f"ascend-{export}-level1")
    assert found["memory"]["peak_bytes"] == sum(found["memory"]["peak_parts"].values())
    # The classifier has 58.6 million weights, in float32.
    assert totals(found["sites"], "line", "peak_bytes")[51] == pytest.approx(4 * 58.6e6, rel=0.01)


def test_nothing_lands_on_a_wrong_function_of_a_later_release():
    old, new = (released_file(f"transformers=={version}", QWEN2) for version in ["4.49.0", "4.51.3"])
    recorded, moved = (hotspots(path, profile=PROFILES / "cuda-2025-qwen2")["sites"] for path in [old, new])
    true_costs, costs = (totals(sites, "function", "forward_us") for sites in [recorded, moved])
    assert costs.items() <= true_costs.items() and "Qwen2RMSNorm.forward" in costs
    classes = [node for node in ast.parse(new.read_text()).body if isinstance(node, ast.ClassDef)]
    for site in moved:
        around = [node.name for node in classes if node.lineno <= site["line"] <= node.end_lineno]
        assert around == site["function"].split(".")[:-1]


def test_neovim_fixes_qwen2_for_ascend(tmp_path):
    folder = shutil.copytree(
        PROFILES / "cuda-2025-qwen2", tmp_path / "project", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    source = Path(shutil.copy(released_file("transformers==4.49.0", QWEN2), folder))
    seen = fix_in_neovim(source)
    assert "7.38 ms per step, 23.2% of compute time" in seen["message"] and seen["n_hints"] > 10
    assert "npu_rms_norm(hidden_states, self.weight, epsilon=self.variance_epsilon)[0]" in source.read_text()


@pytest.mark.parametrize("level", [0, 1, 2])
def test_the_database_and_the_text_export_blame_the_same_lines(level):
    source = released_file("torchvision==0.16.0", "torchvision/models/alexnet.py")
    reports = (hotspots(source, profile=PROFILES / f"ascend-{kind}-level{level}") for kind in ["text", "db"])
    text, database = (
        {(site["line"], site["column"], site["op"], site["kernels"]) for site in report["sites"]}
        for report in reports
    )
    assert text == database and text


def test_operator_details_stand_in_for_a_missing_trace(tmp_path):
    source = released_file("torchvision==0.16.0", "torchvision/models/alexnet.py")
    for name in ["kernel_details.csv", "operator_details.csv"]:
        shutil.copy(next((PROFILES / "ascend-text-level1").rglob(name)), tmp_path)
    sites = hotspots(source, profile=tmp_path)["sites"]
    # Dropout's two masks, 5.52 µs in all, are made out of turn and stay unplaced.
    assert totals(sites, "line", "forward_us") == {48: 1687.609, 49: 67.742, 51: 553.390}


def test_no_time_is_counted_twice_in_the_llms_sequences(tmp_path):
    table = hotfuse("sequences", tmp_path, "--profile", PROFILES / "ascend-llm-cann83")
    rows = list(csv.DictReader(table.splitlines()))
    assert {row["bound"] for row in rows} == {"host", "mte"}
    assert sum(float(row["kernel_us"]) for row in rows) < 232_000, "all but communication take 231.3 ms"
