"""Guards how often cost lands on the true expression, in real recordings made here."""

import models
import pytest
import torch
import truth
from support import EXAMPLE, hotspots, import_file
from syntax import constructs, helpers
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint


def every_construct():
    net, x = constructs.Net(), torch.randn(4, 8)
    return lambda: net(x), [constructs.__file__, helpers.__file__]


def the_example():
    module = import_file(EXAMPLE / "model.py")
    model = module.LanguageModel(module.Config())
    return lambda: model(torch.ones(2, 8, dtype=torch.long)), [str(EXAMPLE / "model.py")]


def from_transformers(name, **sizes):
    _, forward, path = models.from_transformers(name, **sizes)
    return forward, [path]


MODELS = {
    "constructs": every_construct,
    "example": the_example,
    "bert": lambda: from_transformers("bert", intermediate_size=32),
    "mixtral": lambda: from_transformers("mixtral", intermediate_size=32, num_key_value_heads=1),
    "t5": lambda: from_transformers("t5", d_ff=32, num_decoder_layers=1),
}


@pytest.mark.parametrize("name", MODELS)
def test_cost_lands_on_the_true_expression(name, tmp_path):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    forward, paths = MODELS[name]()
    recorded = truth.record(forward, paths, tmp_path)
    for trace, min_placed in [("lines.json", 0.98), ("no_lines.json", 0.95), ("call_stacks.json", 0.95)]:
        score = truth.score(recorded, paths, tmp_path / trace)
        print(f"{name} {trace}: {score.placed=:.1%} {score.wrong=:.1%} {score.backward=:.1%}")
        assert score.placed >= min_placed and score.wrong <= 0.01 and score.backward >= 0.95, (trace, score)


def block(x):
    return x.sin().exp().neg()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_recomputation_is_backward_cost_of_its_own_expression(use_reentrant, tmp_path):
    x = torch.randn(8, requires_grad=True)
    with profile(with_stack=True) as recorded:
        checkpoint(block, x, use_reentrant=use_reentrant).sum().backward()
    recorded.export_chrome_trace(str(tmp_path / "trace.json"))
    sites = hotspots(__file__, profile=tmp_path)["sites"]
    inside = {site["op"]: site for site in sites if site["function"] == "block"}
    assert sorted(inside) == ["aten::exp", "aten::neg", "aten::sin"]
    assert all(site["calls"] == 1 and site["backward_us"] > 0 for site in inside.values())
    assert all(site["precision"] == "expression" for site in sites)


def test_compiled_code_without_a_log_stays_on_the_call_that_launched_it(tmp_path):
    compiled, x = torch.compile(block, backend="aot_eager"), torch.randn(8, requires_grad=True)
    compiled(x).sum().backward()
    with profile(with_stack=True) as recorded:
        compiled(x).sum().backward()
    recorded.export_chrome_trace(str(tmp_path / "trace.json"))
    sites = hotspots(__file__, profile=tmp_path)["sites"]
    inside = [site for site in sites if site["label"] == "torch.compile"]
    assert {site["end_column"] - site["column"] for site in inside} == {len("compiled(x)")}
    assert {"aten::sin", "aten::cos"} <= {site["op"] for site in inside}
    assert sum(site["backward_us"] for site in inside) > 0
    assert not [site for site in sites if site["function"] == "block" or site["stale"]]
