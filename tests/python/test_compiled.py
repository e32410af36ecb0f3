"""Runs under torch.compile. The tests share one recording, since compiling is slow."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from running import findings, report, run
from support import ROOT, import_file, long_check

pytestmark = pytest.mark.xdist_group("compiled")

JOB = ROOT / "tests" / "fixtures" / "runs" / "compiled.py"
GPT_JOB = """\
import torch
from model import GPT, GPTConfig

model = GPT(GPTConfig(block_size=128, vocab_size=2048, n_layer=2, n_head=4, n_embd=128))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
model, tokens = torch.compile(model), torch.randint(0, 2048, (8, 128))
for _ in range(8):
    logits, loss = model(tokens, tokens)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def record(folder, script=JOB.name, python="python"):
    return Path(run(folder, "record", "--steps", "2", "--", python, script).stdout.strip())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    shutil.copy(JOB, folder)
    record(folder)
    return folder


@pytest.fixture
def job(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "job")


def line_of(code):
    (number,) = [at for at, line in enumerate(JOB.read_text().splitlines(), 1) if code in line]
    return number


def only(folder, pattern):
    (path,) = (folder / ".hotfuse" / "profiles").glob(f"*/{pattern}")
    return path


def in_gate(folder):
    sites = report(folder, "hotspots")["sites"]
    return [site for site in sites if site["function"] == "Gate.forward"]


def costs(sites):
    return sorted((site["line"], site["op"], site["forward_us"], site["backward_us"]) for site in sites)


def by_line(folder, rule):
    return {found["line"]: found for found in findings(folder, rule)}


def test_cost_lands_on_the_models_own_lines(recorded):
    sites = in_gate(recorded)
    assert {site["label"] for site in sites} == {"torch.compile"}
    products = [site for site in sites if site["op"] in ("aten::addmm", "aten::mm")]
    assert {site["line"] for site in products} == {line_of("self.layer(x)")}
    for direction in ["forward_us", "backward_us"]:
        assert sum(site[direction] for site in products) > 0
        kernels = [
            site for site in sites if "fused" in site["op"] and "sigmoid" in site["op"] and site[direction]
        ]
        (kernel,) = kernels
        lines = {kernel["line"], *(other["line"] for other in kernel["shared_with"])}
        assert lines >= {line_of("torch.sigmoid(h)"), line_of("(h * gate)")}


def test_compiled_code_gets_no_advice_to_fuse_it(recorded):
    assert findings(recorded, "unfused-silu,fusible-chain,uncompiled-block") == []


def test_compilation_is_a_part_of_its_own(recorded):
    summary = report(recorded, "hotspots")["summary"]
    account = summary["account"]
    assert account["compilation"] > 0 and sum(account.values()) == pytest.approx(summary["step_us"], abs=0.1)


def test_a_recompilation_is_on_the_line_that_read_the_value(recorded):
    ((line, found),) = by_line(recorded, "recompile").items()
    assert (
        line == line_of("len(label)")
        and "because `label` changed" in found["message"]
        and found["cost_us"] > 0
    )


def test_each_graph_break_has_its_reason_and_a_fix_that_removes_it(job):
    reasons = {
        line_of("if h.sum()"): "a branch depends on a tensor's value",
        line_of(".item()"): "a tensor's value is read into Python",
        line_of("print("): "cannot print",
    }
    found = by_line(job, "graph-break")
    assert found.keys() == reasons.keys()
    assert all(reason in found[line]["message"] for line, reason in reasons.items())

    run(job, "check", "--select", "graph-break", "--fix", "--unsafe-fixes")
    old, new = import_file(JOB), import_file(job / JOB.name)
    for name in ["branching", "reading", "printing"]:
        whole = torch.compile(getattr(new, name), backend="eager", fullgraph=True)
        for x in [torch.zeros(4), torch.full([4], 3.0)]:
            torch.testing.assert_close(whole(x), getattr(old, name)(x))


def test_without_markers_the_launches_are_matched_by_their_order(recorded, job):
    path = only(job, "*.trace.json*")
    trace = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    kept = [event for event in trace["traceEvents"] if not event["name"].startswith("inductor_provenance")]
    assert len(kept) < len(trace["traceEvents"])
    path.write_text(json.dumps(trace | {"traceEvents": kept}))
    assert costs(in_gate(job)) == costs(in_gate(recorded))


def test_a_log_saved_on_windows_gives_the_same_lines(recorded, job):
    path = only(job, "*.log.gz")
    text = gzip.decompress(path.read_bytes()).replace(b"\n", b"\r\n")
    path.with_suffix("").write_bytes(b"\xef\xbb\xbf" + text)
    path.unlink()
    assert costs(in_gate(job)) == costs(in_gate(recorded))


@pytest.mark.parametrize("content", [None, b"", b"of another program\n", b"\x1f\x8b cut short"])
def test_without_a_usable_log_the_region_still_opens_into_its_kernels(content, job):
    path = only(job, "*.log.gz")
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    done = run(job, "hotspots", "--format", "json")
    assert "compile log" in done.stderr and "hotfuse record" in done.stderr
    sites = [site for site in json.loads(done.stdout)["sites"] if site["line"] == line_of("fast(x)")]
    assert "aten::addmm" in {site["op"] for site in sites} and any("fused" in site["op"] for site in sites)


@long_check
def test_a_warm_cache_gives_no_stale_lines(job):
    before = {(site["line"] + 3, site["op"]) for site in in_gate(job)}
    (job / JOB.name).write_text("\n\n\n" + JOB.read_text())
    for _ in ["after the edit", "with a warm cache"]:
        record(job)
        assert {(site["line"], site["op"]) for site in in_gate(job)} == before


@pytest.mark.skipif("HOTFUSE_OLD_PYTHON" not in os.environ, reason="HOTFUSE_OLD_PYTHON is not set")
def test_a_torch_without_provenance_says_so(tmp_path):
    """The variable names a Python with torch 2.6 to 2.8."""
    shutil.copy(JOB, tmp_path)
    record(tmp_path, python=os.environ["HOTFUSE_OLD_PYTHON"])
    assert "2.9" in run(tmp_path, "hotspots").stderr
    assert len(by_line(tmp_path, "graph-break")) == 3


@pytest.mark.skipif("HOTFUSE_NANOGPT" not in os.environ, reason="HOTFUSE_NANOGPT is not set")
def test_compiled_nanogpt_lands_on_its_model_file(tmp_path):
    """The variable names a checkout of karpathy/nanoGPT."""
    shutil.copy(Path(os.environ["HOTFUSE_NANOGPT"], "model.py"), tmp_path)
    (tmp_path / "train.py").write_text(GPT_JOB)
    record(tmp_path, "train.py")
    found = report(tmp_path, "hotspots")

    def compute(rows):
        return sum(row["forward_us"] + row["backward_us"] for row in rows)

    placed = [
        site for site in found["sites"] if site["path"] == "model.py" and site["precision"] != "function"
    ]
    share = compute(placed) / compute(found["sites"] + found["unplaced"])
    print(f"{share:.1%} of compute is on model.py's lines")
    assert share >= 0.9
