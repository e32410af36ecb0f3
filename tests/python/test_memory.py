"""Memory on each expression: against two oracles, in reports, and through its fixes."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect
from running import findings, report, run
from support import EXAMPLE, ROOT, import_file, long_check
from test_html import open_report  # noqa: F401
from test_neovim import in_neovim
from vscode import opened

pytestmark = pytest.mark.xdist_group("memory")

JOB = ROOT / "tests" / "fixtures" / "runs" / "holding.py"
LOGITS_BYTES = 512 * 1024 * 4
MORE_ARCHITECTURES = ["bart", "bert", "convnext", "gemma2", "gpt2", "mixtral", "qwen3", "t5", "vit"]


def record(folder, *command):
    return Path(run(folder, "record", "--steps", "2", "--", "python", *command).stdout.strip())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holding")
    shutil.copy(JOB, folder)
    (folder / "hotfuse.toml").touch()
    record(folder, JOB.name)
    return folder


@pytest.fixture
def job(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "job")


def line_of(code):
    (number,) = [at for at, line in enumerate(JOB.read_text().splitlines(), 1) if code in line]
    return number


@pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(own, marks=long_check) for own in MORE_ARCHITECTURES)]
)
def test_each_line_agrees_with_the_oracles(name, tmp_path):
    record(tmp_path, Path(__file__).with_name("memory_truth.py"), name, "truth.json")
    truth = json.loads((tmp_path / "truth.json").read_text())
    found = report(tmp_path, "hotspots", truth["path"])
    true_lines = Counter({int(line): n_bytes for line, n_bytes in truth["lines"].items()})
    lines = Counter()
    for site in found["sites"]:
        lines[site["end_line"]] += site["backward_start_bytes"]

    errors = {line: abs(lines[line] - true_lines[line]) for line in lines | true_lines}
    saved = found["memory"]["saved_bytes"]
    print(f"{name}: {len(errors)} lines, each within {max(errors.values())} B")
    print(f"{saved} B kept for backward, and {truth['saved']} B by the hooks")
    wrong = [line for line, error in errors.items() if error > true_lines[line] / 100]
    assert {line: (lines[line], true_lines[line]) for line in wrong} == {} and len(errors) > 2
    assert saved == pytest.approx(truth["saved"], rel=0.01)


def test_the_parts_add_up_to_the_peak(recorded):
    found = report(recorded, "hotspots", "--by", "memory")
    memory, parts = found["memory"], found["memory"]["peak_parts"]
    assert sum(parts.values()) == memory["peak_bytes"] == found["summary"]["peak_memory_bytes"]
    assert sum(site["peak_bytes"] for site in found["sites"]) == parts["expressions"] + parts["backward"]
    weights = sum(parameter.nbytes for parameter in import_file(JOB).Model().parameters())
    assert weights <= parts["before_recording"] < 1.1 * weights

    by_operator = {(site["line"], site["op"]): site for site in found["sites"]}
    logits = by_operator[line_of("self.head(x)"), "aten::linear"]
    assert (logits["backward_start_bytes"], logits["saved_bytes"]) == (LOGITS_BYTES, 0)
    assert by_operator[line_of("x.float()"), "aten::to"]["saved_bytes"] == LOGITS_BYTES
    assert "Memory peaks at" in run(recorded, "hotspots", "--by", "memory").stdout


def test_the_fixes_lower_the_peak_and_keep_the_results(job):
    expected = {
        "held-through-backward": line_of("logits = "),
        "accumulated-graph": line_of("total += loss"),
        "uncheckpointed-block": line_of("def forward(self, x)"),
        "kept-upcast": line_of("x.float()"),
    }
    rules = ",".join(expected)
    found = findings(job, rules)
    assert {own["rule"]: own["line"] for own in found if own["fix"]} == expected
    assert all(own["freed_bytes"] for own in found if own["rule"] != "accumulated-graph")

    run(job, "check", "--select", rules, "--fix", "--unsafe-fixes")
    (old_total, old_model), (total, model) = (import_file(path).train() for path in [JOB, job / JOB.name])
    assert old_total.requires_grad and not total.requires_grad
    torch.testing.assert_close([total, model.state_dict()], [old_total, old_model.state_dict()])

    record(job, JOB.name)
    comparison = report(job, "compare")
    assert comparison["after"]["peak_memory_bytes"] < 0.7 * comparison["before"]["peak_memory_bytes"]
    (upcast,) = [site for site in comparison["sites"] if site["code"] == "x.float()"]
    assert (upcast["before_saved_bytes"], upcast["after_saved_bytes"]) == (LOGITS_BYTES, 0)


def test_a_variable_that_is_read_later_is_not_deleted(job):
    source = job / JOB.name
    source.write_text(source.read_text().replace("return total, model", "return total, model, logits"))
    assert findings(job, "held-through-backward") == []


def test_a_fusion_says_what_it_would_free(recorded):
    (found,) = findings(recorded, "unfused-silu")
    assert found["freed_bytes"] == 3 * 512 * 256 * 4 and "frees up to 1.50 MiB" in found["message"]


@long_check
def test_tune_checkpoints_for_the_goal_of_memory(job):
    # A long pause makes the price of checkpointing negligible, however busy the machine is.
    paused = JOB.read_text().replace("optimizer.zero_grad()", "optimizer.zero_grad(); time.sleep(0.5)")
    (job / JOB.name).write_text(f"import time\n{paused}")
    flags = ["--goal", "memory", "--select", "uncheckpointed-block", "--format", "json"]
    tuning = json.loads(run(job, "tune", *flags, "--", "python", JOB.name).stdout)
    assert [own["rule"] for own in tuning["candidates"] if own["kept"]] == ["uncheckpointed-block"]
    assert tuning["tuned"]["peak_memory_bytes"] < 0.8 * tuning["baseline"]["peak_memory_bytes"]


@pytest.mark.parametrize("step", [2, pytest.param(0, marks=long_check)])
def test_a_script_that_runs_out_of_memory_keeps_its_recording(step, tmp_path):
    # No machine has an exbibyte, so the allocator refuses at once.
    greedy = f"        torch.empty(2**60 if _ == {step} else 0, dtype=torch.uint8)\n        loss.backward()"
    (tmp_path / JOB.name).write_text(JOB.read_text().replace("        loss.backward()", greedy))
    said = run(tmp_path, "record", "--", "python", JOB.name).stderr
    assert f"ran out of memory at {JOB.name}:{line_of('loss.backward()')}" in said
    assert "F.cross_entropy(logits, tokens)" in said.partition("The lines that held it")[2]
    assert report(tmp_path, "hotspots")["memory"]["peak_parts"]["expressions"] > 3 * LOGITS_BYTES


def test_a_profile_without_allocations_says_how_to_record_them():
    assert "profile_memory=True" in run(EXAMPLE, "hotspots", "--by", "memory", code=2).stderr
    found = report(EXAMPLE, "hotspots")
    assert found["memory"] is None and found["sites"][0]["peak_bytes"] is None


def test_a_click_on_the_peak_leads_to_its_lines(job, open_report):  # noqa: F811
    (recording,) = (job / ".hotfuse" / "profiles").glob("*/")
    recording.rename(job / "profile")
    page = open_report(job)
    expect(page.locator("#memory-legend")).to_contain_text("Block.forward")
    page.locator("#peak").click()
    page.locator("#at-peak a", has_text=f"{JOB.name}:{line_of('self.head(x)')}").click()
    expect(page.locator(".line.marked")).to_contain_text("self.head(x)")


def test_neovim_switches_to_memory_and_back(job):
    assert "MiB" in in_neovim("neovim_memory.lua", folder=job, PLUGIN=str(ROOT))


@long_check
def test_vs_code_switches_to_memory_and_back(job, tmp_path):
    with opened(tmp_path / "home", job, JOB.name) as window:
        page, line = window.page, window.line("h = F.dropout")
        page.locator('.activitybar [aria-label^="hotfuse"]').first.click()
        page.get_by_role("button", name="Show Memory").click()
        expect(line).to_contain_text(re.compile(r"3\.00\sMiB"))
        expect(page.locator(".part.sidebar")).to_contain_text("Memory peaks at")
        window.screenshot("memory")
        line.get_by_text("dropout").hover()
        expect(page.locator(".monaco-hover:visible")).to_contain_text("3.00 MiB kept for backward")
        window.screenshot_as_it_is("memory-hover")
        page.get_by_role("button", name="Show Time").click()
        expect(line).not_to_contain_text("MiB")
