"""Tuning a real export from VS Code and from Neovim."""

import os
import sys

import onnx
import pytest
from onnx_support import Builder, assert_same_outputs, record_profile, transformer_block
from playwright.sync_api import expect
from support import ROOT, wait_until
from test_loop import Editor
from test_neovim import in_neovim
from test_onnx_reports import NORM, export
from test_onnx_sizes import python_with
from vscode import opened

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def project(tmp_path):
    """Its Python waits while the file `hold` exists, and meanwhile has its process id in `held`."""
    (folder := tmp_path / "r[1] 模").mkdir()
    record_profile(export(folder, dynamo=False, opset_version=14), folder)
    wait = f"while [ -e '{tmp_path}/hold' ]; do echo $$ >>'{tmp_path}/held'; sleep 0.2; done"
    (python := tmp_path / "python").write_text(f'#!/bin/sh\n{wait}\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    (folder / "hotfuse.toml").write_text(f'target = "ascend"\nenvironment = "{python}"\n')
    return folder


def assert_only_the_norms_fused(folder):
    assert_same_outputs(folder / "net.onnx", folder / "net.tuned.onnx")
    model = onnx.load(folder / "net.tuned.onnx")
    assert [node.op_type for node in model.graph.node] == ["LayerNormalization", "Sigmoid", "Mul"] * 2
    assert model.opset_import[0].version == 17


def has_ended(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return True
    return False


def test_the_panel_lists_draws_cancels_and_optimises(project, tmp_path):
    before = sorted(project.iterdir())
    with opened(tmp_path / "home", project, "net.py") as window:
        page, panel = window.page, window.panel
        expect(window.status).to_contain_text("No profile")
        window.choose_in_menu("net.onnx", "Tune ONNX Model")
        expect(panel.locator("main")).to_contain_text("Ranked by onnxruntime_profile")
        norm = panel.locator(".item", has_text="LayerNormalization")
        expect(norm).to_contain_text("raises the opset to 17")
        expect(norm.locator(".cost")).to_contain_text("%")
        expect(norm.get_by_role("checkbox")).not_to_be_checked()
        expect(panel.locator(".checks.fine")).to_contain_text("avg-pool-split")
        window.screenshot("onnx-list")
        norm.get_by_text("See more").click()
        expect(norm.locator("svg text").get_by_text("LayerNormalization", exact=True)).to_be_visible()
        norm.get_by_role("button", name=f"net.py:{NORM}").click()
        expect(page.locator('[id="status.editor.selection"]')).to_contain_text(f"Ln {NORM}")
        expect(page.locator(".squiggly-info").first).to_be_attached()
        window.screenshot("onnx-more")

        (tmp_path / "hold").touch()
        norm.get_by_role("checkbox").check()
        window.press("Optimise")
        wait_until(lambda: (tmp_path / "held").read_text().strip())
        expect(panel.locator("progress")).to_be_visible()
        window.screenshot("onnx-busy")
        window.press("Cancel")
        expect(panel.locator("h1")).to_have_text("Cancelled")
        wait_until(lambda: has_ended(int((tmp_path / "held").read_text().split()[0])))
        wait_until(lambda: sorted(project.iterdir()) == before)

        (tmp_path / "hold").unlink()
        window.press("Back")
        norm.get_by_role("checkbox").check()
        window.press("Optimise")
        expect(panel.locator("h1")).to_have_text("From 22 to 6 nodes")
        expect(panel.locator("main")).to_contain_text("Verified")
        window.screenshot("onnx-result")
    assert_only_the_norms_fused(project)


def test_neovim_lists_notes_the_line_and_optimises(project):
    seen = in_neovim("neovim_onnx.lua", folder=project, PLUGIN=str(ROOT))
    assert f"net.py:{NORM}  fuse-layer-norm, 2 places (raises the opset to 17)" in seen["list"]
    assert "→ LayerNormalization" in seen["list"]
    assert seen["line"] == NORM and "from 22 to 6 nodes, in net.tuned.onnx. Verified" in seen["told"]
    assert_only_the_norms_fused(project)


def test_the_server_keeps_an_exact_result_and_a_file_that_is_no_model(tmp_path):
    (folder := tmp_path / "project").mkdir()
    onnx.save(transformer_block(), folder / "net.onnx")
    exact = folder / "net.tuned.onnx"
    uri = (folder / "net.onnx").as_uri()
    editor = Editor(folder)
    with editor.server:
        assert editor.execute("hotfuse.tuneOnnx", uri=uri)["path"] == str(exact)
        written = exact.read_bytes()
        lossy = editor.execute("hotfuse.tuneOnnx", uri=uri, select=["float16"])
        assert lossy["path"] == str(folder / "net.lossy.onnx") and exact.read_bytes() == written

        exact.write_text("notes")
        command = {"command": "hotfuse.tuneOnnx", "arguments": [{"uri": uri}]}
        editor.send(id=2, method="workspace/executeCommand", params=command)
        error = editor.wait(lambda message: "error" in message)["error"]
        assert "only an ONNX model is replaced" in error["message"] and exact.read_text() == "notes"


def test_the_server_writes_a_differing_result_only_if_its_lossy_passes_are_the_cause(tmp_path):
    (folder := tmp_path / "project").mkdir()
    g = Builder()
    onnx.save(
        g.model(g.Resize(g.input(1, 1, 4, 4), "", [1.0, 1, 2, 2], mode="linear")), folder / "model.onnx"
    )
    (folder / "hotfuse.toml").write_text(f'environment = "{python_with(tmp_path, "pass")}"\n')
    arguments = {"uri": (folder / "model.onnx").as_uri(), "select": ["resize-mode-to-nearest"], "ignore": {}}
    editor = Editor(folder)
    with editor.server:
        result = editor.execute("hotfuse.tuneOnnx", **arguments)
        assert "expected of resize-mode-to-nearest. Without: Verified" in result["verification"]
        (folder / "model.lossy.onnx").unlink()

        python_with(tmp_path, "assert not is_tuned")
        command = {"command": "hotfuse.tuneOnnx", "arguments": [arguments]}
        editor.send(id=2, method="workspace/executeCommand", params=command)
        assert "nothing was written" in editor.wait(lambda message: "error" in message)["error"]["message"]
    assert [path.name for path in folder.glob("*.onnx")] == ["model.onnx"]


def test_the_server_says_why_a_pass_could_not_be_tried(tmp_path):
    model = transformer_block()
    model.graph.node[0].op_type = "VendorTranspose"
    onnx.save(model, tmp_path / "net.onnx")
    editor = Editor(tmp_path)
    with editor.server:
        items = editor.execute("hotfuse.onnxItems", uri=(tmp_path / "net.onnx").as_uri())["items"]
    why_unchecked = {item["id"]: item["whyUnchecked"] for item in items}
    assert "no rule for the VendorTranspose" in why_unchecked["fuse-gelu"] and not why_unchecked["fuse-gemm"]
