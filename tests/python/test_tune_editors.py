"""`tune` in the language server, in Neovim and in VS Code."""

import json
import re
import sys

from playwright.sync_api import expect
from running import ENVIRONMENT
from support import ROOT
from test_loop import Editor
from test_neovim import in_neovim
from tuning import TRAIN, plant
from vscode import opened

INFERENCE = TRAIN[: TRAIN.index("optimizer =")] + "for step in range(8):\n    net(torch.randn(4, 8))\n"
LIBRARY = """\
import time


def wasteful(x):
    time.sleep(0.1)
    return x


def lean(x):
    return x


def doubled(x):
    return wasteful(x * 2)
"""


def fixed(script):
    return script.replace("wasteful(self", "lean(self")


def project(tmp_path, library, environment):
    """The script has one fix, and calls a library that has another. The library lies outside the project."""
    (folder := tmp_path / "project").mkdir()
    library.parent.mkdir(parents=True, exist_ok=True)
    library.write_text(LIBRARY)
    script = INFERENCE.replace("from torch import nn\n", "import shelf\nfrom torch import nn\n")
    script = script.replace("torch.tanh(", "shelf.doubled(")
    (folder / "hotfuse.toml").write_text(f'select = ["fast"]\nenvironment = {json.dumps(str(environment))}\n')
    plant(folder, "fast", script=script)
    return folder, script


def project_with_a_link(tmp_path):
    """No fix is written through a link, so the library's fix is rejected without a run."""
    folder, script = project(tmp_path, tmp_path / "shelf.py", sys.prefix)
    (folder / "shelf.py").symlink_to(tmp_path / "shelf.py")
    return folder, script


def test_a_cancelled_tuning_is_applied_and_undone_in_all_files_or_in_none(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(packages))
    folder, script = project(tmp_path, packages / "shelf" / "__init__.py", packages)
    (packages / "shelf-1.0.dist-info").mkdir()
    train, patches = folder / "train.py", folder / "hotfuse_patches.py"
    editor, uri = Editor(folder, window={"workDoneProgress": True}), train.as_uri()

    def start(name, **argument):
        params = {"command": f"hotfuse.{name}", "arguments": [argument]}
        editor.send(id=name, method="workspace/executeCommand", params=params)

    def answer(name):
        return editor.wait(lambda message: message.get("id") == name)

    def refusal(name, **argument):
        start(name, **argument)
        return answer(name)["error"]

    def show(text):
        document = {"uri": uri, "languageId": "python", "version": 1, "text": text}
        editor.send(method="textDocument/didOpen", params={"textDocument": document})

    with editor.server:
        show(script)
        assert "nothing has been tuned" in refusal("undoTuning")["message"]
        assert refusal("runTuning")["data"] == {"needsCommand": True}
        assert "above zero" in refusal("runTuning", budget=0)["message"]

        start("runTuning", command="python train.py", budget=20)
        editor.is_told("window/showMessage", "within 20 minutes")
        request = editor.is_told("window/workDoneProgress/create", "")
        editor.send(id=request["id"], result=None)
        assert "under way" in refusal("applyTuning")["message"]
        # The fixes are proved by their second run, and are then tried one by one.
        runs_with_fixes = set()
        while len(runs_with_fixes) < 3:
            news = editor.wait(
                lambda news: news.get("method") == "$/progress" or news.get("id") == "runTuning"
            )
            assert news.get("method") == "$/progress", news
            runs_with_fixes.update(re.findall(r"run (\d+): (?:2 )?fast", str(news)))
        editor.send(method="window/workDoneProgress/cancel", params=request["params"])
        tuning = answer("runTuning")["result"]
        assert (tuning["complete"], tuning["applied"], tuning["warnings"]) == (False, False, [])
        assert tuning["files"] == ["train.py", "hotfuse_patches.py"]
        editor.is_told("textDocument/publishDiagnostics", "`tune` kept this fix")

        show(script + "unsaved = 1\n")
        assert "train.py: has unsaved changes" in refusal("applyTuning")["message"]
        show(script)
        patches.write_text("mine")
        assert "hotfuse_patches.py: has changed since" in refusal("applyTuning")["message"]
        assert (train.read_text(), patches.read_text()) == (script, "mine")
        patches.unlink()

        applied = editor.execute("hotfuse.applyTuning")
        assert applied["applied"] and "import hotfuse_patches" in train.read_text()
        [place] = [place for place in applied["places"] if place["location"]["uri"] == uri]
        assert "lean(self" in train.read_text().splitlines()[place["location"]["range"]["start"]["line"]]

        written = patches.read_text()
        assert "lean(x * 2)" in written
        patches.write_text(written + "# Mine.\n")
        assert "so nothing was undone" in refusal("undoTuning")["message"]
        assert "lean(self" in train.read_text()
        patches.write_text(written)
        assert editor.execute("hotfuse.undoTuning") == tuning
        assert (train.read_text(), patches.exists()) == (script, False)


def test_tuning_in_neovim(tmp_path):
    folder, script = project_with_a_link(tmp_path)
    variables = {"PLUGIN": str(ROOT), "PATH": ENVIRONMENT["PATH"], "OMP_NUM_THREADS": "1"}
    seen = in_neovim("neovim_tuning.lua", folder=folder, **variables)

    assert "within 20 minutes" in seen["progress"]
    for words in [
        "Kept 1 fix",
        "Peak memory",
        "check that it computes the same",
        "is a link",
        "+        hidden",
    ]:
        assert words in seen["result"]
    saved = "# Typed just now.\n" + script
    assert (seen["applied"], seen["undone"]) == (fixed(saved), saved)
    assert "lean(self" in seen["line"]


def test_tuning_in_vs_code_without_a_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    folder, script = project_with_a_link(tmp_path)
    train, other = folder / "train.py", folder / "other.py"
    other.touch()
    with opened(tmp_path / "home", folder, "train.py") as window:
        page, panel = window.page, window.panel
        expect(window.status).to_contain_text("No profile")
        window.run("hotfuse: Tune")
        expect(panel.locator("button.primary")).to_have_text("Tune the run")
        window.screenshot("main-button")
        window.press("Tune the run")
        expect(page.locator(".quick-input-box input")).to_have_value("python train.py")
        expect(window.input).to_be_focused()
        page.keyboard.press("Enter")
        expect(panel.locator(".running")).to_contain_text("The script will start about 10 times")
        expect(panel.locator(".running")).to_contain_text("run 2: unchanged")
        # The script does not import this file, so saving it does no harm.
        other.write_text("saved = True\n")
        expect(panel.locator(".running")).to_contain_text(": fast")
        window.screenshot_as_it_is("tuning")

        expect(panel.locator("h1")).to_have_text("1 fix to apply")
        assert (folder / ".hotfuse" / "verdicts.json").exists()
        expect(panel.locator(".chart .bar")).to_have_count(4)
        expect(panel.locator(".judged.fine")).to_contain_text("check that it computes the same")
        expect(panel.locator(".judged.unchecked")).to_contain_text("is a link")
        expect(panel.locator(".added")).to_contain_text("lean(self")
        panel.locator(".judged.fine").get_by_role("button", name="train.py").click()
        line = script[: script.index("wasteful(self")].count("\n") + 1
        expect(page.locator('[id="status.editor.selection"]')).to_contain_text(f"Ln {line}")
        window.screenshot("tuned")

        train.write_text(script + "# Mine.\n")
        expect(window.line("Mine")).to_be_visible()
        window.press("Apply")
        expect(panel.get_by_role("alert")).to_contain_text("has changed since it was tuned")
        window.screenshot("refused")
        train.write_text(script)
        expect(window.line("Mine")).to_have_count(0)
        window.press("Apply")
        expect(panel.locator("h1")).to_have_text("Applied 1 fix")
        assert train.read_text() == fixed(script)
        expect(window.line("lean(self")).to_be_visible()

        window.press("Back")
        window.press("Last result")
        window.press("Undo")
        expect(panel.locator("main")).not_to_contain_text(re.compile("Applied|Undo"))
        assert train.read_text() == script
        expect(window.line("wasteful(self")).to_be_visible()
