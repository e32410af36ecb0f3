"""The fixes that change a whole module or a script's set-up, with real profiles and real torch."""

import copy
import inspect
import pickle

import pytest
import torch
from comparison import TOLERANCE, assert_same, results, seed
from running import report, run
from support import import_file, record

BLOCKS = """\
import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Norm(), Norm()
        self.linear, self.dropout = nn.Linear(8, 8), nn.Dropout(0.25)

    def forward(self, x):
        return x + self.dropout(self.second(self.linear(self.first(x))).sin())


def stage():
    return nn.Sequential(Block(), Block(), Block())
"""

CONVOLUTIONS = """\
import copy

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))

    def forward(self, x):
        x = self.features(x)
        return x.view(x.size(0), -1)


def randomise(layer):
    if isinstance(layer, nn.Conv2d):
        nn.init.normal_(layer.weight, std=0.1)


def build():
    model = Net()
    model.apply(randomise)
    return model, copy.deepcopy(model)
"""

GENERATION = """\
import torch


def logits(model):
    options = dict(max_new_tokens=2, min_new_tokens=2, return_dict_in_generate=True, output_logits=True)
    return list(model.generate(torch.arange(3, 8)[None], **options).logits)
"""

AVERAGE = """\
import torch


@torch.no_grad()
def follow(average, model, decay=0.99):
    averaged = dict(average.named_parameters())
    for name, parameter in dict(model.named_parameters()).items():
        averaged[name].mul_(decay).add_(parameter.data, alpha=1 - decay)


def optimizer_for(model, device):
    options = dict(fused=True) if device == "cuda" else dict()
    return torch.optim.AdamW(model.parameters(), lr=1e-3, **options)


class Causal(torch.nn.Module):
    def forward(self, x):
        size = x.size(-1)
        return x * torch.tril(torch.ones(size, size, device=x.device))
"""


@pytest.fixture
def without_kernels(monkeypatch):
    """Traces as Inductor does, but generates no kernel, which would take half a minute."""
    compile_fully = torch.compile

    def compile_quickly(function, *, options, **others):
        assert options.keys() <= torch._inductor.config.get_config_copy().keys()
        return compile_fully(function, backend="aot_eager", **others)

    monkeypatch.setattr(torch, "compile", compile_quickly)
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=True):
        yield
    torch.compiler.reset()


def written(folder, source):
    path = folder / "model.py"
    path.write_text(source)
    return path, import_file(path)


def findings(folder, rule):
    found = report(folder, "check", "--profile", "trace.json", code=1)
    return [finding for finding in found["findings"] if finding["rule"] == rule]


def fix(folder, rule, flag="--fix"):
    run(folder, "check", "--profile", "trace.json", "--unsafe-fixes", "--select", rule, flag)


def run_stage(module):
    seed(0)
    model = module.stage()
    return results(model, torch.randn(4, 8, requires_grad=True))


def test_a_compiled_block_keeps_its_results_keys_hooks_and_copies(tmp_path, without_kernels):
    path, original = written(tmp_path, BLOCKS)
    before = record(lambda: run_stage(original), tmp_path / "trace.json")
    [finding] = findings(tmp_path, "uncompiled-block")
    assert "3 uncompiled instances of `Block`" in finding["message"]
    run(tmp_path, "check", "--profile", "trace.json", "--fix", "--unsafe-fixes", code=1)
    assert "compile" not in path.read_text()
    path.write_text(BLOCKS)

    fix(tmp_path, "uncompiled-block")
    fixed = import_file(path)
    assert_same(before, run_stage(fixed), TOLERANCE[torch.float32], "the stage")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]

    model, x = fixed.stage().eval(), torch.randn(4, 8)
    assert model.state_dict().keys() == original.stage().state_dict().keys()
    expected = model(x)
    for twin in [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]:
        assert torch.equal(twin(x), expected)
        torch.nn.init.zeros_(twin[0].linear.weight)
        assert not torch.equal(twin(x), expected)
    model[1].linear.register_forward_hook(lambda layer, inputs, output: -output)
    assert not torch.equal(model(x), expected)


def test_a_library_block_is_compiled_once_for_all_places_in_its_cache(tmp_path, without_kernels, monkeypatch):
    import transformers
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer

    sizes = dict(hidden_size=16, intermediate_size=16, num_attention_heads=2, num_key_value_heads=2)
    config = transformers.LlamaConfig(num_hidden_layers=10, vocab_size=32, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()

    _, script = written(tmp_path, GENERATION)
    before = record(lambda: script.logits(model), tmp_path / "trace.json")
    fix(tmp_path, "uncompiled-block", "--patch")

    # The patch changes the library for the whole process, so it is undone after the test.
    code = inspect.unwrap(LlamaDecoderLayer.forward)
    monkeypatch.setattr(code, "__code__", code.__code__)
    monkeypatch.setattr(LlamaDecoderLayer, "forward", LlamaDecoderLayer.forward)
    import_file(tmp_path / "hotfuse_patches.py")
    torch._dynamo.utils.counters.clear()
    assert_same(before, script.logits(model), TOLERANCE[torch.float32], "the logits")
    assert 0 < torch._dynamo.utils.counters["stats"]["unique_graphs"] < config.num_hidden_layers


def test_channels_last_keeps_the_first_weights_and_reaches_the_copy(tmp_path):
    def run_network(module):
        seed(0)
        model, average = module.build()
        return average, results(model, torch.randn(8, 4, 32, 32, requires_grad=True))

    path, original = written(tmp_path, CONVOLUTIONS)
    _, before = record(lambda: run_network(original), tmp_path / "trace.json")
    [finding] = findings(tmp_path, "channels-first-model")
    assert finding["cost_us"] > 0
    fix(tmp_path, "channels-last")
    average, after = run_network(import_file(path))
    assert average.features[0].weight.is_contiguous(memory_format=torch.channels_last)
    assert_same(before, after, 1e-4, "the network")


def test_verify_runs_an_average_an_optimizer_and_a_table(tmp_path):
    path, module = written(tmp_path, AVERAGE)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), module.Causal())
    average, optimizer = copy.deepcopy(model), module.optimizer_for(model, "cpu")

    def step():
        model(torch.randn(8, 8)).sum().backward()
        optimizer.step()
        module.follow(average, model)

    record(step, tmp_path / "trace.json")
    verified = report(tmp_path, "verify", "--profile", "trace.json")["results"]
    is_equal = {result["rule"]: result["equal"] for result in verified}
    rules = ["constant-in-forward", "foreach-loop", "optimizer-fused"]
    assert all(is_equal[rule] for rule in rules), verified

    fix(tmp_path, ",".join(rules))
    fixed = import_file(path)
    assert fixed.optimizer_for(model, "cpu").defaults["fused"]
    x = torch.randn(5, 5, requires_grad=True)
    with torch.inference_mode():
        fixed.Causal()(x)
    fixed.Causal()(x).sum().backward()
    assert torch.equal(x.grad, torch.ones(5, 5).tril())
    assert fixed._cached_mask.cache_info().hits == 1
