"""Record, verify, fix, record again and compare: on the example from the command line, and in an editor."""

import json
import subprocess

from playwright.sync_api import expect, sync_playwright
from running import ENVIRONMENT, INFERENCE, report, run
from support import BINARY, program


def forget_timings(folder):
    """`--fix` leaves out a fix that was slower, and no test may depend on a timing."""
    (folder / ".hotfuse" / "verdicts.json").unlink()


def test_the_loop_on_the_example(example):
    before = run(example, "record", "--", "python", "train.py").stdout.strip()
    # `fusible-chain` is left out, because compiling would take longer than the rest of this test.
    rules = ["unfused-rms-norm", "unfused-attention", "unfused-silu", "optimizer-fused"]
    named_rules = ["--profile", before, "--select", ",".join(rules)]
    results = report(example, "verify", *named_rules)["results"]
    assert [(result["rule"], result["equal"]) for result in results] == [(rule, True) for rule in rules]
    assert all(result["checked_gradients"] and "backward" in result["timed"] for result in results[:3])
    assert results[3]["inputs"] == ["17 of the 17 parameters"]
    findings = report(example, "check", "model.py", *named_rules, code=1)["findings"]
    assert all("Verified on CPU" in finding["message"] for finding in findings)

    def linear_sites():
        hotspots = report(example, "hotspots", "--profile", before)
        sites = hotspots["sites"]
        placed = sum(site["forward_us"] + site["backward_us"] for site in sites)
        assert abs(placed + hotspots["summary"]["unplaced_us"] - hotspots["summary"]["total_us"]) < 0.01
        exact = [site for site in sites if site["op"] == "aten::linear" and site["precision"] == "expression"]
        return {(site["function"], site["forward_us"]) for site in exact}

    unedited = linear_sites()
    forget_timings(example)
    run(example, "check", "model.py", "--profile", before, "--fix", "--unsafe-fixes", code=1)
    # The saved sources keep the figures of all that the fixes left alone, in the fixed functions too.
    assert [function for function, _ in unedited - linear_sites()] == ["FeedForward.forward"]

    after = run(example, "record", "--steps", "2", "--", "python", "train.py").stdout.strip()
    compared = report(example, "compare", before, after)
    calls = {row["op"]: (row["before_calls"], row["after_calls"]) for row in compared["operators"]}
    assert (calls["aten::sigmoid"], calls["aten::silu"], calls["aten::linear"]) == ((6, 0), (0, 4), (33, 22))
    [qkv] = [site for site in compared["sites"] if site["code"] == "self.qkv(x)"]
    assert (qkv["before_line"], qkv["after_line"]) == (47, 51)
    [down] = [site for site in compared["sites"] if site["code"].startswith("self.down(")]
    assert (down["before_calls"], down["after_calls"]) == (6, 4)
    assert 0 < compared["after"]["peak_memory_bytes"] < compared["before"]["peak_memory_bytes"]

    (example / "page.html").write_text(run(example, "compare", before, after, "--format", "html").stdout)
    with sync_playwright() as playwright:
        executable = program("chromium", "chromium-browser", "google-chrome")
        page = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"]).new_page()
        page.goto((example / "page.html").as_uri())
        expect(page.locator(".total").first).to_contain_text("Step time")
        rows = [page.locator("#operators tr", has_text=op) for op in ["aten::silu", "aten::sigmoid"]]
        new, gone = (row.locator(".bar").bounding_box() for row in rows)
        assert new["y"] < gone["y"] and gone["x"] < new["x"] and abs(gone["x"] + gone["width"] - new["x"]) < 1


class Editor:
    def __init__(self, root, **capabilities):
        environment = ENVIRONMENT | {"XDG_CACHE_HOME": str(root.parent)}
        self.server = subprocess.Popen([BINARY, "server"], stdin=-1, stdout=-1, env=environment)
        self.inbox = []
        self.request("initialize", rootUri=root.as_uri(), capabilities=capabilities)
        self.send(method="initialized", params={})

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def wait(self, is_wanted):
        while not any(map(is_wanted, self.inbox)):
            length = int(self.server.stdout.readline().split()[1])
            self.inbox.append(json.loads(self.server.stdout.read(length + 2)))
        return self.inbox.pop([is_wanted(message) for message in self.inbox].index(True))

    def request(self, method, **params):
        self.send(id=1, method=method, params=params)
        return self.wait(lambda message: message.get("id") == 1 and "method" not in message)["result"]

    def execute(self, name, **argument):
        return self.request("workspace/executeCommand", command=name, arguments=[argument])

    def is_told(self, method, words):
        return self.wait(lambda message: message.get("method") == method and words in json.dumps(message))


def test_the_loop_in_an_editor(tmp_path):
    script = tmp_path / "my net.py"
    script.write_text(INFERENCE)
    editor, uri = Editor(tmp_path), script.as_uri()
    with editor.server:
        document = {"uri": uri, "languageId": "python", "version": 1, "text": INFERENCE}
        editor.send(method="textDocument/didOpen", params={"textDocument": document})
        first = editor.execute("hotfuse.record", command="python 'my net.py' 9")
        assert first["previous"] is None
        editor.is_told("textDocument/publishDiagnostics", "per step")

        line = {"line": 13, "character": 0}
        where = {"textDocument": {"uri": uri}, "range": {"start": line, "end": line}}
        actions = editor.request("textDocument/codeAction", **where, context={"diagnostics": []})
        [verify] = [action["command"] for action in actions if action["title"].startswith("Verify")]
        [result] = editor.execute(verify["command"], **verify["arguments"][0])["results"]
        assert result["equal"] and result["verdict"].startswith("Verified on CPU")
        editor.is_told("window/showMessage", "Verified on CPU")
        editor.is_told("textDocument/publishDiagnostics", "Verified on CPU")

        forget_timings(tmp_path)
        run(tmp_path, "check", "--fix", "--profile", first["path"])
        second = editor.execute("hotfuse.record", uri=uri)
        assert second["previous"].startswith(first["path"]) and second["path"] != first["path"]
        compared = editor.execute("hotfuse.compare")
        assert [site["code"] for site in compared["sites"] if site["before_calls"] == 0] == ["F.silu(h)"]
        assert compared["summary"][0].startswith("Step time") and compared["htmlPath"].endswith(".html")
