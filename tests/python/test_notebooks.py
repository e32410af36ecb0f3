"""Notebooks in a real ipykernel, and in real VS Code."""

import json
import re

import notebooks
import pytest
from notebooks import CELLS, IMPORTS, MODEL, SET_UP, TRAINING
from playwright.sync_api import expect
from support import hotfuse, wait_until
from vscode import opened, repeat_until_visible

pytestmark = pytest.mark.xdist_group("notebooks")

PROFILED_BY_HAND = """\
with torch.profiler.profile(with_stack=True, record_shapes=True) as recorded:
    model(x).square().mean()
recorded.export_chrome_trace("by-hand.pt.trace.json")"""


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    with notebooks.started(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "r[1] 模").mkdir()
    return tmp_path / "r[1] 模"


@pytest.fixture
def kernel(shared_kernel, folder):
    """Works in `folder`, and has run all cells but the last."""
    shared_kernel.run(f"import os; os.chdir({str(folder)!r}); __vsc_ipynb_file__ = None")
    shared_kernel.run(IMPORTS, MODEL, SET_UP)
    return shared_kernel


def report(folder, *arguments):
    return json.loads(hotfuse("hotspots", *arguments, "--format", "json", folder=folder))


def places(folder, sources):
    """Saves the notebook, and gives the cell and the code of each operator that has an expression."""
    notebooks.write(folder / "train.ipynb", sources)
    found = {}
    for site in report(folder, "train.ipynb")["sites"]:
        if site["precision"] == "expression":
            line = sources[site["cell"] - 2].split("\n")[site["line"] - 1]
            found[site["op"]] = (site["cell"], line[site["column"] - 1 : site["end_column"] - 1])
    return found


def n_steps(output):
    return int(re.search(r"hotfuse: recorded (\d+) step", output)[1])


def test_costs_stay_on_their_cells_when_cells_move_or_change(kernel, folder):
    notebooks.write(folder / "train.ipynb", CELLS)
    kernel.run("token = 'not for the recording'")
    assert n_steps(kernel.run(TRAINING)) == 3
    (manifest,) = folder.glob(".hotfuse/profiles/*/hotfuse-recording.json")
    assert json.loads(manifest.read_text())["cells"] == [MODEL, TRAINING]

    found = places(folder, CELLS)
    assert found["aten::sigmoid"] == (3, "torch.sigmoid(h)")
    assert found["aten::square"] == (5, "model(x).square()")

    other_model = MODEL.replace("Block", "Other")
    edited_model = MODEL.replace("        h =", "        # A note.\n        h =")
    edited_training = TRAINING.replace("import hotfuse; hotfuse.record()\n", "")
    found = places(folder, [edited_training, other_model, IMPORTS, "a = 1", SET_UP, edited_model])
    assert found["aten::sigmoid"] == (7, "torch.sigmoid(h)")
    assert found["aten::square"] == (2, "model(x).square()")


def test_a_profile_that_was_taken_by_hand_finds_its_cells(kernel, folder):
    captured = f"%%capture\n\n{MODEL}"
    kernel.run(captured, SET_UP, PROFILED_BY_HAND)
    found = places(folder, [PROFILED_BY_HAND, MODEL.replace("Block", "Other"), IMPORTS, captured])
    assert found["aten::sigmoid"] == (5, "torch.sigmoid(h)")
    assert found["aten::mean"] == (2, "model(x).square().mean()")

    found = places(folder, [IMPORTS, f"# Edited.\n{MODEL}", PROFILED_BY_HAND])
    assert found["aten::sigmoid"] == (3, "torch.sigmoid(h)")


def test_the_recording_names_its_notebook_among_copies(kernel, folder):
    for name in ["train.ipynb", "copy.ipynb"]:
        notebooks.write(folder / name, CELLS)
    kernel.run("__vsc_ipynb_file__ = os.path.abspath('copy.ipynb')", TRAINING)
    assert {site["path"] for site in report(folder)["sites"]} == {"copy.ipynb"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("torch.tanh(model(x))", 1),
        ("for _ in range(2):\n    torch.tanh(model(x))", 1),
        ("for _ in range(4):\n    torch.tanh(model(x))", 2),
        ("for _ in range(50):\n    torch.tanh(model(x))", 3),
        ("for _ in range(4):\n    torch.tanh(model(x)).sum().backward()\n    optimizer.step()", 2),
        ("for _ in range(9):\n    torch.tanh(x)\n    hotfuse.step()", 3),
    ],
)
def test_a_recording_has_whole_steps_and_leaves_no_hook(kernel, folder, body, expected):
    cell = f"import hotfuse; hotfuse.record()\n{body}"
    notebooks.write(folder / "train.ipynb", [IMPORTS, MODEL, SET_UP, cell])
    assert n_steps(kernel.run(cell)) == expected
    (site,) = [site for site in report(folder)["sites"] if site["op"] == "aten::tanh"]
    assert (site["cell"], site["calls"]) == (5, expected)
    kernel.run(
        "from torch.optim.optimizer import _global_optimizer_post_hooks as after_updates",
        "assert not (model._forward_pre_hooks or nn.modules.module._global_forward_pre_hooks)",
        "assert not (after_updates or torch.autograd._profiler_enabled())",
    )


def test_a_cell_that_fails_says_so_and_the_next_can_be_recorded(kernel, folder):
    output = kernel.run("import hotfuse; hotfuse.record()\n1 / 0", status="error")
    assert "nothing was recorded: the cell failed" in output
    assert not (folder / ".hotfuse").exists()
    assert n_steps(kernel.run(TRAINING)) == 3


def test_a_fixed_cell_runs_alone_in_the_same_kernel_with_the_same_result(kernel, folder):
    training = TRAINING.replace("import hotfuse; hotfuse.record()", "")
    kernel.run("globals().pop('F', None)")
    loss = float(kernel.run(training))
    notebooks.write(folder / "train.ipynb", [IMPORTS, MODEL, SET_UP, training])
    hotfuse("check", "--fix", folder=folder)
    imports, model, *rest = notebooks.read(folder / "train.ipynb")
    assert "F.silu(h)" in model and [imports, *rest] == [IMPORTS, SET_UP, training]
    assert float(kernel.run(model, *rest)) == pytest.approx(loss, rel=1e-4)


def test_a_notebook_in_vs_code(kernel, folder, tmp_path):
    path = folder / "train.ipynb"
    notebooks.write(path, CELLS)
    original = path.read_bytes()
    kernel.run(TRAINING)
    # Whatever the machine's load, every line that ran is hot.
    (folder / "hotfuse.toml").write_text('hint-threshold = 0\nselect = ["unfused-silu"]\n')
    (folder / "other.py").write_text("")
    settings = {"notebook.globalToolbar": False}
    with opened(tmp_path / "home", folder, "other.py", settings=settings) as window:
        page, panel = window.page, window.panel
        expect(window.status).to_contain_text("3 steps")
        has_cost = re.compile(r"s\s·\s<?\d")

        # The notebook is closed, and the list leads into its cell.
        window.run("hotfuse: Tune")
        panel.locator(".item").get_by_role("button", name="train.ipynb:cell 3:8").click()
        expect(window.line("return h")).to_contain_text(has_cost)
        expect(page.locator(".notebook-editor .codelens-decoration").first).to_contain_text("per step")
        expect(page.locator('.notebook-editor [class*="TextEditorDecorationType"]').first).to_be_attached()
        window.screenshot("notebook")

        panel.get_by_label("Unfused SiLU").check()
        window.press("Apply 1 item")
        expect(window.line("F.silu(h)")).to_be_visible()
        window.press("Undo")
        wait_until(lambda: path.read_bytes() == original)
        expect(window.line("F.silu(h)")).to_have_count(0)
        expect(window.line("return h")).to_contain_text(has_cost)

        sigmoid = window.line("return h").get_by_text("sigmoid")
        repeat_until_visible(sigmoid.hover, page.locator(".monaco-hover", has_text="aten::sigmoid").first)
        sigmoid.click()
        window.run("Notebook: Move Cell Down")
        expect(page.locator(".statusbar")).to_contain_text("Cell 4 of 5")
        expect(window.line("return h")).to_contain_text(has_cost)
        sigmoid.click()
        expect(window.quick_fixes()).to_contain_text("F.silu")
        window.screenshot_as_it_is("notebook-quick-fix")
        page.keyboard.press("Enter")
        expect(window.line("F.silu(h)")).to_be_visible()
        page.keyboard.press("Control+s")
        wait_until(lambda: "F.silu(h)" in (saved := path.read_text()) and saved.rstrip().endswith("\n}"))
        imports, set_up, model, training = notebooks.read(path)
        assert "F.silu(h)" in model and [imports, set_up, training] == [IMPORTS, SET_UP, TRAINING]

        page.locator('.activitybar [aria-label^="hotfuse"]').first.click()
        page.get_by_role("treeitem", name="model(x).square()").first.click()
        expect(page.locator(".statusbar")).to_contain_text("Cell 5 of 5")
        expect(window.line("loss = model")).to_contain_text(has_cost)
        window.screenshot_as_it_is("notebook-hotspots")
