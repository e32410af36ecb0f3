"""Costs, source lines, knowledge bases and drawings."""

import json
import sys

import onnx
import pytest
import torch
from onnx_support import Builder, command, record_profile, transformer_block, tune
from playwright.sync_api import expect, sync_playwright
from support import import_file, program

MARKUP = '</svg><img src=x onerror=document.title=1>"\\'
SOURCE = """\
import torch
from torch import nn


class Decoy(nn.Module):
    def forward(self, x):
        return self.norm(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        x = self.norm(x)
        return x * torch.sigmoid(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            [Block() for _ in range(2)],
        )

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x
"""
NORM, GATE, LOOP = 16, 17, 28
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def export(folder, **options):
    (folder / "net.py").write_text(SOURCE)
    net, path = import_file(folder / "net.py").Net().eval(), folder / "net.onnx"
    for parameter in net.parameters():
        torch.nn.init.normal_(parameter)
    torch.onnx.export(net, (torch.randn(2, 4, 8),), path, **options)
    return path


def lines(tuned, name):
    return [(source["path"].rsplit("/")[-1], source["line"]) for source in tuned.entry(name)["sources"]]


@pytest.mark.parametrize(
    ("options", "gate"),
    [
        ({"dynamo": True}, GATE),
        ({"dynamo": False, "opset_version": 14, "verbose": True}, GATE),
        # Scopes name modules only, so the gate goes to the nearest call of one.
        ({"dynamo": False, "opset_version": 14}, LOOP),
    ],
)
def test_a_finding_names_its_python_line_and_tuned_nodes_keep_the_link(tmp_path, options, gate):
    tuned = tune(tmp_path, export(tmp_path, **options), "--opt-level", "3", "--opset", "24")
    assert lines(tuned, "fuse-swish") == [("net.py", gate)]
    if not options["dynamo"]:
        assert lines(tuned, "fuse-layer-norm") == [("net.py", NORM)]
    model = tuned.model
    assert tuned.ops == ["LayerNormalization", "Swish"] * 2
    replaced = {entry.key: entry.value for entry in model.graph.node[1].metadata_props}["hotfuse.replaces"]
    assert replaced.split("\n") == tuned.entry("fuse-swish")["nodes"][:2]

    # Tuning again, with the fused nodes made dead, shows where they point.
    model.graph.output[0].name = model.graph.input[0].name
    again = tune(tmp_path, model, tolerance=None)
    assert lines(again, "remove-dead-code") == [("net.py", NORM), ("net.py", gate)]


def test_a_stack_from_another_machine_follows_a_moved_line_but_not_a_rewritten_one(tmp_path):
    model = transformer_block()
    stack = 'File "C:\\\\runs\\\\net.py", line 16, in forward\n    x = self.norm(x)\n        ^^^^^^^^^^^^\n'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
    (tmp_path / "net.py").write_text("import os\n" + SOURCE)
    assert lines(tune(tmp_path, model), "merge-transposes") == [("net.py", NORM + 1)]
    (tmp_path / "net.py").write_text(SOURCE.replace("x = self.norm(x)", "x = x + 1"))
    assert lines(tune(tmp_path, model), "merge-transposes") == []


@pytest.mark.parametrize("is_named", [True, False])
def test_an_onnxruntime_profile_prices_the_passes_without_its_first_run(tmp_path, is_named):
    model = transformer_block(20)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["spare"], value_int=1))
    for node in model.graph.node:
        node.name = node.name if is_named else ""
    profile = record_profile(model.SerializeToString(), tmp_path)
    tuned = tune(tmp_path, model, "--opt-level", "3", "--profile", profile)
    for name, kernels in [
        ("merge-transposes", ("Transpose_",)),
        ("fuse-gelu", ("Div_12", "Erf", "Add_14", "Mul_1")),
    ]:
        times = [
            event["dur"] for event in json.loads(profile.read_text()) if event["name"].startswith(kernels)
        ]
        assert tuned.entry(name)["cost_us"] == sum(times[len(times) // 3 :]) / 2
    assert tuned.report["profile"]["unplaced_us"] == 0


def test_what_the_runtime_s_own_fusions_hide_is_unplaced(tmp_path):
    model = transformer_block(20)
    tuned = tune(
        tmp_path, model, "--profile", record_profile(model.SerializeToString(), tmp_path, optimised=True)
    )
    profile = tuned.report["profile"]
    placed = sum(kernel["time_us"] for kernel in profile["kernels"])
    assert placed + profile["unplaced_us"] == profile["total_us"] and placed > 0


def test_a_synthetic_msprof_profile_ranks_the_passes(tmp_path):
    kernels = {
        "trans_TransData_2PartitionedCall_Erf_13_Erf_3": 700,
        "ReduceMean_2Sub_3": 40,
        "fused_by_atc": 5,
        "Transpose_1function_graph_17/Transpose_1_pass.1": 1,
        "trans_TransData_7": 20,
        "Transpose_10": 300,
    }
    (folder := tmp_path / "PROF_1" / "mindstudio_profiler_output").mkdir(parents=True)
    rows = [f"{name},Op,AI_CORE,{1000 * index},{time}" for index, (name, time) in enumerate(kernels.items())]
    header = "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)"
    (folder / "op_summary_1.csv").write_text("\n".join([header, *rows, ""]))
    (folder / "fusion_op_1.csv").write_text("Model ID,Fusion Op,Original Ops\n1,fused_by_atc,Sqrt_7;Div_8\n")
    onnx.save(transformer_block(20), tmp_path / "model.onnx")
    arguments = ["model.onnx", "--opt-level", "3", "--profile", "PROF_1"]
    report = json.loads(command(*arguments, "--format", "json", folder=tmp_path).stdout)
    costs = {entry["name"]: entry["cost_us"] for entry in report["passes"] if entry["cost_us"]}
    assert costs == {"fuse-gelu": 700, "fuse-layer-norm": 45, "merge-transposes": 1}
    assert (report["target"], report["profile"]["unplaced_us"]) == ("ascend", 320)
    ranked = command(*arguments, folder=tmp_path).stdout.split("Passes that matched")[1]
    assert ranked.index("fuse-gelu") < ranked.index("fuse-layer-norm") < ranked.index("merge-transposes")

    (folder / "op_summary_1.csv").write_text(f"{header}\nConv_1,Op,AI_CORE,0,1\n")
    done = command(*arguments, folder=tmp_path)
    assert done.returncode == 2 and "PROF_1: no kernel in it is named after a node" in done.stderr


def knowledge_base(folder, **modes):
    def entry(name, mode):
        parameter = {"mode": mode, "model_file": "", "extract": 1, "other": [1]}
        return {"model_name": name, "session_list": [{"python_model_path": "", "parameter": parameter}]}

    path = folder / "ecosystem.json"
    path.write_text(json.dumps({"model_list": [entry(*pair) for pair in modes.items()]}), "utf-8-sig")
    return path


def test_a_knowledge_base_applies_evaluates_and_skips(tmp_path):
    g = Builder()
    y = g.Conv(g.input("batch", 2, 8), g.weight(2, 2, 3))
    model = g.model(g.Concat(y, g.Concat(y, g.Neg(y), axis=1), axis=1))
    modes = {"KnowledgeMergeConsecutiveConcat": "evaluate", "running_env_tuning": "EP"}
    base = knowledge_base(tmp_path, **modes, KnowledgeConv1d2Conv2d="optimize", KnowledgeBNFolding="optimize")
    tuned = tune(tmp_path, model, "--knowledge-base", base)
    assert tuned.ops.count("Concat") == 2 and "Unsqueeze" in tuned.ops

    done = command(tuned.source, "--knowledge-base", base, "--format", "advisor", "-o", tuned.path)
    assert "`running_env_tuning` is unsupported" in done.stderr
    evaluated, applied, missed = json.loads(done.stdout)
    assert evaluated["extendResult"] == [
        {
            "type": "1",
            "extendTitle": "Optimized subgraph",
            "key": ["Optimized subgraph nodes"],
            "dataType": ["0"],
            "value": [["(Concat_2,Concat_3)"]],
        }
    ]
    assert applied["summary"].endswith(f"path is:{tuned.path}") and applied["extendResult"] == []
    codes = [(result["classType"], result["errorCode"]) for result in [evaluated, applied, missed]]
    assert codes == [("1", "0"), ("1", "0"), ("1", "1")]


@pytest.mark.parametrize(
    ("text", "cause"), [(None, '"EP", not "optimize"'), ("{", "not JSON"), ("[]", "model_list")]
)
def test_a_faulty_knowledge_base_is_named(tmp_path, text, cause):
    base = knowledge_base(tmp_path, KnowledgeBNFolding="EP")
    base.write_text(text or base.read_text())
    onnx.save(transformer_block(), tmp_path / "model.onnx")
    done = command(tmp_path / "model.onnx", "--knowledge-base", base)
    assert done.returncode == 2 and "ecosystem.json: " in done.stderr and cause in done.stderr


@pytest.fixture
def oddly_named(tmp_path):
    model = transformer_block(20)
    model.graph.node[3].name, model.graph.node[11].name = f"a{MARKUP}", MARKUP
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_dot_has_every_node_and_quotes_names(oddly_named):
    dot = command(oddly_named, "--opt-level", "3", "--format", "dot").stdout
    assert (dot.count("shape=box"), dot.count(" -> ")) == (3, 4)
    assert 'label="MatMul\\n</svg><img src=x onerror=document.title=1>\\"\\\\", ' in dot


def test_the_page_draws_each_change_side_by_side_and_the_whole_graph(oddly_named, tmp_path):
    done = command(
        oddly_named, "--opt-level", "3", "--format", "html", "--verify", "--python", sys.executable
    )
    (report := tmp_path / "report.html").write_text(done.stdout)
    executable, requests = program("chromium", "chromium-browser", "google-chrome"), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"]).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        expect(page.locator("#overview")).to_contain_text("17 nodes before, 3 after")
        expect(page.locator("#overview")).to_contain_text("Verified")
        page.get_by_role("link", name="fuse-layer-norm").click()
        texts = page.locator("#fuse-layer-norm svg text")
        old, new = (texts.get_by_text(op, exact=True).bounding_box() for op in ["Sqrt", "LayerNormalization"])
        assert old["x"] + old["width"] < new["x"]
        expect(page.locator("#whole svg").first).to_be_hidden()
        page.get_by_text("The whole graph").click()
        expect(page.locator("#whole svg").first).to_be_visible()
        assert [drawing.locator("rect").count() for drawing in page.locator("#whole svg").all()] == [19, 5]
        expect(page.locator("#whole title", has_text=f"MatMul {MARKUP}")).to_have_count(2)
        expect(page.locator("img")).to_have_count(0)
    assert requests == [report.as_uri()]
