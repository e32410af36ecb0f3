"""From a keystroke to its diagnostics, and answers during a load."""

import ast
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import HOTFUSE, RUFF, TRANSFORMERS, Row
from benchmarks.profiles import repeated

RECORD = """
import torch, transformers
sizes = dict(hidden_size=64, intermediate_size=128, num_attention_heads=4, num_key_value_heads=2)
config = transformers.Qwen2Config(vocab_size=99, num_hidden_layers=2, attn_implementation="eager", **sizes)
model, tokens = transformers.Qwen2ForCausalLM(config), torch.randint(99, (2, 16))
with torch.profiler.profile(with_stack=True, record_shapes=True) as profiler:
    model(tokens, labels=tokens).loss.backward()
profiler.export_chrome_trace("trace.json")
"""
MODEL = TRANSFORMERS / "models" / "qwen2" / "modeling_qwen2.py"
# Typed into the attention function a character at a time, so that most versions do not parse.
TYPED = "    scaled = (query * scaling).to(key.dtype) + torch.zeros_like(query[..., :1])"
TYPED_ABOVE = "    attn_weights = torch.matmul(query"
N_ROUNDS = 3

Message = dict[str, Any]


class Client:
    """Has `MODEL` open in a language server."""

    def __init__(self, server: Path, folder: Path) -> None:
        environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        pipes: dict[str, Any] = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.process: Any = subprocess.Popen([server, "server"], cwd=folder, env=environment, **pipes)
        self.uri = (folder / MODEL.relative_to(TRANSFORMERS.parent)).as_uri()
        self.version = self.n_requests = 0
        self.request("initialize", {"rootUri": folder.as_uri(), "capabilities": {}})
        self.send({"method": "initialized", "params": {}})
        document = {"uri": self.uri, "languageId": "python", "version": 0, "text": MODEL.read_text()}
        self.send({"method": "textDocument/didOpen", "params": {"textDocument": document}})

    def send(self, message: Message) -> None:
        body = json.dumps(message | {"jsonrpc": "2.0"}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def wait(self, is_wanted: Callable[[Message], bool]) -> Message:
        while True:
            headers = dict(line.split(b": ") for line in iter(self.process.stdout.readline, b"\r\n"))
            message: Message = json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))
            if is_wanted(message):
                return message

    def request(self, method: str, params: Message) -> Any:
        self.n_requests += 1
        self.send({"id": self.n_requests, "method": method, "params": params})
        return self.wait(lambda message: message.get("id") == self.n_requests)["result"]

    def command(self, name: str, argument: Message) -> Any:
        return self.request(
            "workspace/executeCommand", {"command": f"hotfuse.{name}", "arguments": [argument]}
        )

    def profile(self) -> str | None:
        return (self.command("status", {})["profile"] or {}).get("path")

    def edit(self, start: tuple[int, int], end: tuple[int, int], text: str) -> float:
        """Gives the seconds until the new version's diagnostics came."""
        self.version += 1
        document = {"uri": self.uri, "version": self.version}
        change = {"range": {"start": position(*start), "end": position(*end)}, "text": text}
        began = time.perf_counter()
        params = {"textDocument": document, "contentChanges": [change]}
        self.send({"method": "textDocument/didChange", "params": params})
        self.wait(lambda message: message.get("params", {}).get("version") == self.version)
        return time.perf_counter() - began

    def keystrokes(self) -> dict[bool, float]:
        """The median seconds to diagnostics, by whether the line parses after the keystroke."""
        line = line_of(TYPED_ABOVE)
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for _ in range(N_ROUNDS):
            self.edit((line, 0), (line, 0), "\n")
            for column, character in enumerate(TYPED):
                taken = self.edit((line, column), (line, column), character)
                seconds[parses(TYPED[: column + 1])].append(taken)
            self.edit((line, 0), (line + 1, 0), "")
        return {kind: statistics.median(values) for kind, values in seconds.items()}

    def hover_and_fixes(self) -> float:
        at, document = position(line_of("torch.rsqrt("), 44), {"uri": self.uri}
        began = time.perf_counter()
        self.request("textDocument/hover", {"textDocument": document, "position": at})
        params = {"textDocument": document, "range": {"start": at, "end": at}, "context": {"diagnostics": []}}
        if not self.request("textDocument/codeAction", params):
            raise ChildProcessError("the server offered no fix for the norm")
        return time.perf_counter() - began

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def position(line: int, character: int) -> Message:
    return {"line": line, "character": character}


def parses(line: str) -> bool:
    try:
        ast.parse(line.strip())
    except SyntaxError:
        return False
    return True


def line_of(text: str) -> int:
    return next(at for at, line in enumerate(MODEL.read_text().splitlines()) if text in line)


def rows(short: Path, times: int, scratch: Path) -> Iterator[Row]:
    folder = scratch / "project"
    # ruff stays silent on files in site-packages.
    shutil.copytree(MODEL.parent, folder / MODEL.parent.relative_to(TRANSFORMERS.parent))
    subprocess.run([sys.executable, "-c", RECORD], cwd=folder, check=True, capture_output=True)

    ruff = Client(RUFF, folder)
    theirs = ruff.keystrokes()
    ruff.close()
    ours = Client(HOTFUSE, folder)
    while not (small := ours.profile()):
        time.sleep(0.1)
    for is_valid, seconds in ours.keystrokes().items():
        work = f"keystroke to diagnostics, on a line that {'parses' if is_valid else 'does not parse'}"
        yield Row.cost(work, seconds, "`ruff server`", theirs[is_valid])

    with repeated(short, times, scratch) as large:
        began, answers = time.perf_counter(), []
        ours.command("selectProfile", {"profile": str(large)})
        while ours.profile() in (small, None):
            answers.append(ours.hover_and_fixes())
        load = time.perf_counter() - began
    ours.close()
    yield Row.speedup(
        f"hover and fixes during a load, slowest of {len(answers)}", max(answers), "the load", load
    )
