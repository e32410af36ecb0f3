"""`unfused-loss-head` from a profile to its fix, in a project and in transformers."""

import ast
import json
import shutil

import pytest
import torch
import transformers
from comparison import assert_same, seed
from peft import LoraConfig, get_peft_model
from running import report
from support import ROOT, hotfuse, import_file, record
from test_architectures import restored_afterwards

RULE = "unfused-loss-head"
MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, n_outputs):
        super().__init__()
        self.out = nn.Linear(8, n_outputs)

    def forward(self, x):
        return self.out(x.tanh())
"""
LOOP = """\
import torch


def step(model):
    x, y = torch.ones(2, 32, 8).cumsum(1) / 32, torch.arange(64)
    logits = model(x)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), y)
    loss.backward()
    return [loss, model.out.weight.grad, logits]
"""


def recorded_step(folder, n_classes, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return record(step_of(folder, n_classes), folder / "trace.json")


def step_of(folder, n_classes):
    seed(0)
    names = {name: value for path in folder.glob("*.py") for name, value in vars(import_file(path)).items()}
    model = names["Net"](n_classes)
    return lambda: names["step"](model)


def findings(folder, *flags):
    text = hotfuse("check", ".", "--profile", "trace.json", "--format", "json", *flags, folder=folder)
    return [found for found in json.loads(text)["findings"] if found["rule"] == RULE]


@pytest.mark.parametrize("files", [{"net.py": MODEL + LOOP}, {"net.py": MODEL, "loop.py": LOOP}], ids=len)
def test_the_loss_may_be_in_the_loop(files, tmp_path):
    before = recorded_step(tmp_path, 2048, files)
    [found] = findings(tmp_path)
    sites = report(tmp_path, "hotspots", ".", "--profile", "trace.json")["sites"]
    counted = ["linear", "flatten", "cross_entropy_loss"] if len(files) == 1 else ["linear"]
    sites = [site for site in sites if site["op"].removeprefix("aten::") in counted]
    cost = sum(site["forward_us"] + site["backward_us"] for site in sites)
    assert found["cost_us"] == pytest.approx(cost, abs=0.01)

    fix = ["check", ".", "--profile", "trace.json", "--fix", "--unsafe-fixes"]
    hotfuse(*fix, folder=tmp_path)
    assert "_lazy" not in (tmp_path / "net.py").read_text()
    hotfuse(*fix, "--select", RULE, folder=tmp_path)
    after = record(step_of(tmp_path, 2048), tmp_path / "trace.json")
    assert not findings(tmp_path, "--select", RULE)
    assert not after[-1].head.is_read
    assert_same(before, after, 1e-5, RULE)


def test_a_small_head_is_reported_only_on_request(tmp_path):
    recorded_step(tmp_path, 64, {"net.py": MODEL.replace("n_outputs", "vocab_size") + LOOP})
    assert not findings(tmp_path) and findings(tmp_path, "--select", RULE)


def test_logits_that_the_loop_reads_are_left_alone(tmp_path):
    recorded_step(tmp_path, 2048, {"net.py": MODEL + LOOP.replace(", logits]", ", logits.argmax(-1)]")})
    assert not findings(tmp_path, "--select", RULE)


def test_there_is_no_fix_beside_a_second_derivative(tmp_path):
    penalty = "import torch\n\npenalty = lambda y, x: torch.autograd.grad(y, x, create_graph=True)\n"
    recorded_step(tmp_path, 2048, {"net.py": MODEL + LOOP, "penalty.py": penalty})
    [found] = findings(tmp_path)
    assert found["fix"] is None and "second derivative (penalty.py:3)" in found["message"]


def test_the_fix_is_direct_only_where_the_logits_can_go(tmp_path):
    copy = tmp_path / shutil.copy(ROOT / "tests" / "fixtures" / f"{RULE}.py", tmp_path)
    hotfuse("check", copy, "--fix", "--unsafe-fixes", "--select", RULE)
    for case in ast.parse(copy.read_text()).body:
        if not getattr(case, "name", "_").startswith("_"):
            is_direct = "_head_cross_entropy(" in ast.unparse(case)
            assert is_direct == case.name.startswith("Direct"), case.name


def test_the_example_gets_one_call(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "tune", tmp_path / "tune")
    hotfuse("check", ".", "--fix", "--unsafe-fixes", "--select", RULE, folder=folder)
    call = "_head_cross_entropy(self.head, hidden, labels.view(-1), n_classes=N_WORDS, ignore_index=IGNORED)"
    fixed = ast.unparse(ast.parse((folder / "finetune.py").read_text()))
    assert f"is_causal=True)\n        return {call}" in fixed


LOSS_IN_THE_MODEL = """\
        logits = self.out(x.tanh())
        return nn.functional.cross_entropy(logits.flatten(0, 1), LABELS)


def step(model):
    model(torch.ones(2, 32, 8)).backward()


LABELS = torch.arange(64)
"""
DIRECT = MODEL.replace("        return self.out(x.tanh())\n", LOSS_IN_THE_MODEL)


@pytest.mark.parametrize("source", [MODEL + LOOP, DIRECT], ids=["lazy", "direct"])
def test_verify_runs_the_fix(source, tmp_path):
    recorded_step(tmp_path, 2048, {"net.py": source})
    assert ("_head_cross_entropy" in json.dumps(findings(tmp_path))) == (source == DIRECT)
    [result] = report(tmp_path, "verify", ".", "--profile", "trace.json", "--select", RULE)["results"]
    assert result["equal"] and "head.weight: float32[2048, 8]" in result["inputs"], result


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 1100}
DECODER = {"intermediate_size": 32, "num_key_value_heads": 1}
# Qwen2 is trained as under LoRA, and the others in full.
ARCHITECTURES = {
    "gemma2": DECODER | {"head_dim": 8},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "llama": DECODER,
    "qwen2": DECODER,
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_model_of_transformers_is_patched(name, tmp_path):
    seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **ARCHITECTURES[name])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    path = transformers.models.__path__[0] + f"/{name}/modeling_{name}.py"
    if name == "qwen2":
        model = get_peft_model(model, LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    ids = torch.randint(1, 1100, (2, 24))
    labels = ids.masked_fill(ids % 3 > 0, -100)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def step(**options):
        outputs = model(input_ids=ids, labels=labels, **options)
        gradients = torch.autograd.grad(outputs.loss, trained)
        return [outputs.loss, torch.cat([gradient.flatten() for gradient in gradients]), outputs.logits]

    def other_uses():
        generated = model.generate(input_ids=ids, max_new_tokens=2, do_sample=False, pad_token_id=0)
        return [*step(num_items_in_batch=torch.tensor(7), shift_labels=labels.flip(1)), generated]

    record(lambda: torch.no_grad()(model)(input_ids=ids), tmp_path / "trace.json")
    assert RULE not in hotfuse("check", path, "--profile", "trace.json", folder=tmp_path)

    before = record(step, tmp_path / "trace.json") + other_uses()
    flags = ["--profile", "trace.json", "--select", RULE, "--unsafe-fixes"]
    hotfuse("check", path, "--patch", *flags, folder=tmp_path)
    patches = tmp_path / "hotfuse_patches.py"
    # Gemma 2 caps its logits before the loss.
    assert patches.exists() == (name != "gemma2")
    if patches.exists():
        with restored_afterwards(path):
            import_file(patches)
            after = step() + other_uses()
        assert not after[2].head.is_read and not after[5].head.is_read
        assert_same(before, after, 1e-5, name)
