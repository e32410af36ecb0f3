"""`fusible-chain` under the real `torch.compile`, which traces here but generates no kernels."""

import json
import shutil

import pytest
import torch
from comparison import TOLERANCE, assert_same
from running import report
from support import ROOT, hotfuse, import_file, record
from test_architectures import Model, restored_afterwards
from test_cases import cases, run_all

ASKED = ["--select", "fusible-chain", "--unsafe-fixes"]
LAYERS = """\
import torch
from torch import nn


def snake(x, alpha):
    return x + torch.sin(alpha * x).pow(2) / alpha


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.gate, self.up = nn.Linear(64, 64), nn.Linear(64, 64)
        self.alpha = nn.Parameter(torch.ones(64))
        self.act = activation

    def forward(self, x):
        h = self.act(self.gate(x)) * self.up(x)
        return self.up(snake(self.gate(h), self.alpha))
"""


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that were compiled. A graph break raises."""
    compile_really, compiled = torch.compile, []

    def backend(graph, inputs):
        compiled.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def compile_without_kernels(*, options):
        assert options.keys() <= set(torch._inductor.list_options())
        return lambda function: compile_really(function, backend=backend, fullgraph=True)

    monkeypatch.setattr(torch, "compile", compile_without_kernels)
    return compiled


def record_layers(folder, n_rows, activation):
    (folder / "layers.py").write_text(LAYERS)
    block = import_file(folder / "layers.py").Block(activation)
    record(lambda: block(torch.randn(n_rows, 64)).sum().backward(), folder / "trace.json")


def check(folder, *flags):
    return hotfuse("check", "--profile", "trace.json", *flags, folder=folder)


def lines_of_chains(folder, *flags):
    findings = json.loads(check(folder, "--format", "json", *flags))["findings"]
    return [found["line"] for found in findings if found["rule"] == "fusible-chain"]


def test_each_case_compiles_to_one_graph_with_the_same_results(graphs, tmp_path):
    copy = tmp_path / shutil.copy(ROOT / "tests" / "fixtures" / "fusible-chain.py", tmp_path)
    names = [name for name in cases(copy) if not name.startswith("miss")]
    before = run_all(import_file(copy), names, torch.float32)
    hotfuse("check", copy, "--fix", *ASKED)
    after = run_all(import_file(copy), names, torch.float32)
    assert len(graphs) >= copy.read_text().count("@torch.compile") >= len(names)
    for name in names:
        assert_same(before[name], after[name], TOLERANCE[torch.float32], name)


def test_a_library_is_patched_and_its_layers_share_their_graphs(graphs, tmp_path):
    model = Model("llama", torch.float32)
    before = record(model.measured, tmp_path / "trace.json")
    check(tmp_path, model.path, "--patch", *ASKED)
    patches = (tmp_path / "hotfuse_patches.py").read_text()
    for name in ["llama_mlp", "llama_rms_norm", "apply_rotary_pos_emb"]:
        assert f"def _compiled_{name}(" in patches
    with restored_afterwards(model.path):
        import_file(tmp_path / "hotfuse_patches.py")
        after = model.measured()
    assert len(graphs) == patches.count("@torch.compile")
    assert_same(before, after, TOLERANCE[torch.float32], "llama")


def test_small_tensors_are_reported_only_on_request(tmp_path):
    record_layers(tmp_path, 4, torch.nn.SiLU())
    assert lines_of_chains(tmp_path) == []
    assert lines_of_chains(tmp_path, *ASKED) == [6, 17]


def test_an_activation_that_works_in_place_stays_outside(tmp_path):
    record_layers(tmp_path, 4, torch.nn.SiLU(inplace=True))
    assert lines_of_chains(tmp_path, *ASKED) == [6]


def test_a_hot_chain_is_fixed_only_on_request(tmp_path):
    record_layers(tmp_path, 1024, torch.nn.SiLU())
    assert lines_of_chains(tmp_path) == [6, 17]
    for flags in [[], ["--unsafe-fixes", "--ignore", "unfused-addcmul"], ["--select", "fusible-chain"]]:
        assert "2 fixes that must be measured need" in check(tmp_path, "--fix", *flags)
        assert (tmp_path / "layers.py").read_text() == LAYERS
    assert "Fixed 2 findings" in check(tmp_path, "--fix", *ASKED)


def test_verify_runs_a_decorated_function_and_a_helper(tmp_path):
    record_layers(tmp_path, 4, torch.nn.SiLU())
    results = report(tmp_path, "verify", "--select", "fusible-chain", TORCHDYNAMO_DISABLE="1")["results"]
    assert [result["equal"] for result in results] == [True, True], results
