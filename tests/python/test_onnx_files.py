"""Loading, saving and verifying synthetic models, sound and damaged."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_support import Builder, assert_same_outputs, command, transformer_block, tune
from support import BINARY, wait_until

# Field 999, with the text "later".
UNKNOWN_FIELD = b"\xba\x3e\x05later"


def save_external(model, path, location="weights.bin"):
    options = {"location": location, "size_threshold": 1024, "convert_attribute": True}
    onnx.save(
        onnx.ModelProto.FromString(model.SerializeToString()), path, save_as_external_data=True, **options
    )
    return path


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def refused(folder, *arguments, code=2, **options):
    """The message of a run that must fail and change nothing."""
    before = contents(folder)
    done = command("model.onnx", *arguments, folder=folder, **options)
    assert (done.returncode, contents(folder)) == (code, before), done.stderr
    assert "help: " in done.stderr
    return done.stderr


def test_a_model_with_nothing_to_tune_comes_back_equal(tmp_path):
    g, body = Builder(18), Builder(18, prefix="body")
    x = g.Add(g.input("batch", 3), g.weight(3))
    branch = body.graph(body.Add(x, body.weight(3)))
    model = g.model(g.If(g.input(dtype=TensorProto.BOOL), then_branch=branch, else_branch=branch))
    graph = model.graph
    sparse = helper.make_sparse_tensor(
        *map(numpy_helper.from_array, [np.float32([1]), np.int64([2])], "si"), [3]
    )
    graph.sparse_initializer.append(sparse)
    graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"\xff"]))
    graph.initializer.append(helper.make_tensor("halves", TensorProto.FLOAT16, [2], [1.5, 2.5]))
    graph.node.append(
        helper.make_node("Own", ["s", "words", "halves"], ["unread"], domain="own", names=["a", "b"])
    )
    graph.node.append(helper.make_node("Identity", [x], ["also unread"], domain="own"))
    graph.node.append(helper.make_node("NPUFastGelu", [x], ["in ONNX's domain"]))
    graph.value_info.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 3], "doc"))
    model.functions.append(
        helper.make_function("own", "F", ["a"], ["b"], [helper.make_node("Abs", ["a"], ["b"])], [])
    )
    model.opset_import.add(domain="own", version=1)
    inner = graph.node[1].attribute[0]
    for message in [model, graph, graph.node[0], graph.initializer[0], graph.input[0], inner.g.node[0]]:
        message.doc_string = "模型"
        message.metadata_props.add(key="key", value="value")
    for message in [model, graph, graph.node[0], graph.initializer[0], graph.input[0].type, inner, inner.g]:
        message.MergeFromString(UNKNOWN_FIELD)
    tuned = tune(tmp_path, model, "--opt-level", "4", tolerance=None)
    assert tuned.model == model and tuned.path.read_bytes().count(UNKNOWN_FIELD) == 7


def test_a_graph_out_of_order_is_sorted(tmp_path):
    model = transformer_block()
    onnx.save(model, tmp_path / "sorted.onnx")
    model.graph.node.reverse()
    assert_same_outputs(
        tmp_path / "sorted.onnx", tune(tmp_path, model, "--opt-level", "0", tolerance=None).path
    )


def test_external_data_moves_with_the_model_from_attributes_and_bodies_too(tmp_path):
    g, body = Builder(), Builder(prefix="body")
    x = g.Add(
        g.input("batch", 300), g.Constant(value=numpy_helper.from_array(np.arange(300, dtype=np.float32)))
    )
    branch = body.graph(body.Mul(g.MatMul(x, g.Transpose(g.weight(300, 300))), body.weight(300)))
    model = g.model(g.If(g.input(dtype=TensorProto.BOOL), then_branch=branch, else_branch=branch))
    (tmp_path / "in" / "data").mkdir(parents=True)
    tuned = tune(tmp_path, save_external(model, tmp_path / "in" / "model.onnx", "data/weights.bin"))
    assert "Transpose" not in tuned.ops and tuned.path.stat().st_size < 2000
    assert sorted(contents(tmp_path)) == ["in", "tuned.onnx", "tuned.onnx.data"]


def test_a_model_past_2_gb_is_streamed(tmp_path):
    g, n_bytes, marks = Builder(), 1_100_000_000, [b"head", b"tail"]
    x = g.input(1, dtype=TensorProto.INT64)
    model = g.model(*(g.Identity(g.Gather(np.uint8([index] * 2), x)) for index in range(2)))
    with (tmp_path / "weights.bin").open("wb") as data:
        for index, tensor in enumerate(model.graph.initializer):
            onnx.external_data_helper.set_external_data(tensor, "weights.bin", index * n_bytes, n_bytes)
            tensor.ClearField("raw_data")
            tensor.dims[0] = n_bytes
            data.seek(index * (2 * n_bytes - 4))
            data.write(marks[index])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    arguments = [BINARY, "onnx", "model.onnx", "--target", "cpu", "--opt-level", "4", "-o", "out.onnx"]
    # A gigabyte of address space holds neither tensor.
    subprocess.run(["bash", "-c", 'ulimit -v 1000000 && "$@"', "-", *arguments], cwd=tmp_path, check=True)
    first, last = onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer
    with (tmp_path / "out.onnx.data").open("rb") as data:
        for tensor, within, mark in [(first, 0, marks[0]), (last, n_bytes - 4, marks[1])]:
            data.seek(onnx.external_data_helper.ExternalDataInfo(tensor).offset + within)
            assert data.read(4) == mark
    (tmp_path / "out.onnx.data").unlink()


def edited(edit):
    model = transformer_block()
    edit(model.graph)
    return model.SerializeToString()


def nested(depth):
    def field(tag, payload):
        size = bytes([len(payload) & 0x7F | 0x80, len(payload) >> 7 & 0x7F | 0x80, len(payload) >> 14])
        return tag + size + payload

    graph = b""
    for _ in range(depth):
        graph = field(b"\x0a", field(b"\x2a", field(b"\x32", graph)))
    return field(b"\x3a", graph)


def cycle_in_a_body(graph):
    body = helper.make_graph([helper.make_node("Neg", ["again"], ["again"])], "body", [], [])
    graph.node.append(helper.make_node("Own", [], [], domain="own", body=body))


DAMAGED = {
    "cut": (lambda: transformer_block().SerializeToString()[:900], "truncated"),
    "cut before its opset": (lambda: transformer_block().SerializeToString()[:-6], "truncated"),
    "empty": (lambda: b"", "not an ONNX model"),
    "text": (lambda: b'{"model_list": []}', "not an ONNX model"),
    "lfs": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    "cycle": (lambda: edited(lambda graph: graph.node[2].input.append("Sub_3_out0")), "a cycle through `"),
    "cycle in a body": (lambda: edited(cycle_in_a_body), "a cycle through `again`"),
    "undefined": (lambda: edited(lambda graph: graph.node[0].input.append("ghost")), "`ghost` is read"),
    "defined twice": (lambda: edited(lambda graph: graph.node.append(graph.node[0])), "is defined twice"),
    "short tensor": (lambda: edited(lambda graph: graph.initializer[0].dims.append(9)), "`c0` has 4 bytes"),
    "negative size": (lambda: edited(lambda graph: graph.initializer[0].dims.append(-1)), "impossible shape"),
    "deep": (lambda: nested(20_000), "not an ONNX model"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_model_is_named_with_its_fault(tmp_path, case):
    content, cause = DAMAGED[case]
    (tmp_path / "model.onnx").write_bytes(content())
    message = refused(tmp_path, "-o", "out.onnx")
    assert "model.onnx: " in message and cause in message


def test_mistaken_arguments_are_named(tmp_path):
    assert "model.onnx: no such file" in refused(tmp_path)
    onnx.save(transformer_block(), tmp_path / "model.onnx")
    assert "no pass `fuse-all`" in refused(tmp_path, "--ignore", "fuse-all")
    assert "none/out.onnx: cannot be written" in refused(tmp_path, "-o", "none/out.onnx")
    assert "not a file" in refused(tmp_path, "-o", ".")


def test_without_its_data_a_model_is_analysed_but_not_written(tmp_path):
    save_external(transformer_block(), tmp_path / "model.onnx")
    os.truncate(tmp_path / "weights.bin", 100)
    assert "within the 100 bytes of `weights.bin`" in refused(tmp_path)
    (tmp_path / "weights.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "`weights.bin` is a Git LFS pointer" in refused(tmp_path)
    (tmp_path / "weights.bin").unlink()
    assert "`weights.bin` is missing" in refused(tmp_path, "-o", "out.onnx")
    done = command("model.onnx", folder=tmp_path)
    assert done.returncode == 0 and "`weights.bin` is missing" in done.stderr and "15 after" in done.stdout


@pytest.mark.parametrize("location", ["../weights.bin", "absolute", "link"])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    model = onnx.load(save_external(transformer_block(), tmp_path / "model.onnx"), load_external_data=False)
    (folder := tmp_path / "inner").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights.bin")
    location = str(tmp_path / "weights.bin") if location == "absolute" else location
    next(tensor for tensor in model.graph.initializer if tensor.external_data).external_data[
        0
    ].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert f"`{location}`, points outside the model's folder" in refused(folder, "-o", "out.onnx")


@pytest.mark.parametrize("out", ["model.onnx", "./link.onnx", "weights.data", "weights"])
def test_the_input_is_never_overwritten(tmp_path, out):
    save_external(transformer_block(), tmp_path / "model.onnx", "weights.data")
    (tmp_path / "link.onnx").symlink_to("model.onnx")
    assert "would overwrite the input" in refused(tmp_path, "-o", out)


@pytest.mark.parametrize("content", [b"", b"print(1)\n", b"\x08\x09"])
@pytest.mark.parametrize("verify", [[], ["--verify"]])
def test_only_a_model_is_replaced(tmp_path, content, verify):
    onnx.save(transformer_block(), tmp_path / "model.onnx")
    (tmp_path / "out.onnx").write_bytes(content)
    assert "only an ONNX model is replaced" in refused(tmp_path, "-o", "out.onnx", *verify)


@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
def test_a_read_only_file_or_a_link_is_not_replaced(tmp_path, name):
    save_external(transformer_block(), tmp_path / "model.onnx")
    assert command("model.onnx", "-o", "out.onnx", folder=tmp_path).returncode == 0
    (tmp_path / name).chmod(0o444)
    assert f"{name}: it is read-only" in refused(tmp_path, "-o", "out.onnx", "--opt-level", "0")
    (tmp_path / name).chmod(0o644)
    (tmp_path / name).rename(tmp_path / "blob")
    (tmp_path / name).symlink_to("blob")
    assert f"{name}: it is a link" in refused(tmp_path, "-o", "out.onnx", "--opt-level", "0")


def test_an_older_output_is_replaced_with_its_data_and_keeps_its_mode(tmp_path):
    save_external(transformer_block(), tmp_path / "model.onnx")
    assert command("model.onnx", "-o", "out.onnx", "--opt-level", "0", folder=tmp_path).returncode == 0
    for path in tmp_path.glob("out.*"):
        path.chmod(0o600)
    assert command("model.onnx", "-o", "out.onnx", folder=tmp_path).returncode == 0
    assert len(onnx.load(tmp_path / "out.onnx").graph.node) == 15
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("out.*")] == [0o600, 0o600]


def test_another_model_s_data_is_not_replaced(tmp_path):
    save_external(transformer_block(), tmp_path / "model.onnx")
    (tmp_path / "out.onnx.data").write_text("notes")
    assert "not an older output's" in refused(tmp_path, "-o", "out.onnx")
    (tmp_path / "out.onnx.data").unlink()

    assert command("model.onnx", "-o", "out.onnx", folder=tmp_path).returncode == 0
    shutil.copy(tmp_path / "out.onnx", tmp_path / "out.onnx.bak")
    assert f"data file of {tmp_path / 'out.onnx.bak'}" in refused(tmp_path, "-o", "out.onnx")
    (tmp_path / "out.onnx").unlink()
    assert f"data file of {tmp_path / 'out.onnx.bak'}" in refused(tmp_path, "-o", "out.onnx")
    assert "only an ONNX model is replaced" in refused(tmp_path, "-o", "out.onnx.data")


def test_a_lossy_result_replaces_only_a_lossy_one(tmp_path):
    onnx.save(transformer_block(), tmp_path / "model.onnx")
    lossy = ["--select", "float16"]
    for arguments in [lossy, lossy, [], []]:
        assert command("model.onnx", "-o", "out.onnx", *arguments, folder=tmp_path).returncode == 0
    assert "an exact model by a lossy one" in refused(tmp_path, "-o", "out.onnx", *lossy)

    assert command("model.onnx", "-o", "half.onnx", *lossy, folder=tmp_path).returncode == 0
    (tmp_path / "half.onnx").rename(tmp_path / "model.onnx")
    assert "an exact model by a lossy one" in refused(tmp_path, "-o", "out.onnx")


def test_a_write_that_fails_leaves_the_older_output(tmp_path):
    save_external(transformer_block(), tmp_path / "model.onnx")
    onnx.save(transformer_block(13), tmp_path / "out.onnx")
    before, limited = contents(tmp_path), 'trap "" XFSZ; ulimit -f 1; "$0" onnx model.onnx -o out.onnx'
    done = subprocess.run(["bash", "-c", limited, BINARY], cwd=tmp_path, capture_output=True, text=True)
    assert "out.onnx: cannot be written" in done.stderr and contents(tmp_path) == before
    (tmp_path / "out.onnx.data").mkdir()
    assert "not a file" in refused(tmp_path, "-o", "out.onnx")


def test_verify_passes_a_sound_result_and_stops_another(tmp_path):
    verify = ["--verify", "--python", sys.executable]
    report = tune(tmp_path, transformer_block(), "--opset", "20", "--opt-level", "3", *verify).report
    assert report["verified"] and "at batch=1 length=7; batch=3 length=12." in report["verification"]
    g = Builder()
    onnx.save(
        g.model(g.Resize(g.input(1, 1, 4, 4), "", [1.0, 1, 2, 2], mode="linear")), tmp_path / "model.onnx"
    )
    message = refused(tmp_path, *verify, "--select", "resize-mode-to-nearest", "-o", "out.onnx", code=1)
    assert "is off by up to" in message and "expected of resize-mode-to-nearest" in message


def test_without_onnxruntime_the_result_is_not_verified(tmp_path):
    onnx.save(transformer_block(), tmp_path / "model.onnx")
    done = command(
        "model.onnx", "--verify", "-o", "out.onnx", "--format", "json", folder=tmp_path, env={"PATH": ""}
    )
    report = json.loads(done.stdout)
    assert (
        not report["verified"] and "not verified" in report["verification"] and "not verified" in done.stderr
    )
    assert (tmp_path / "out.onnx").exists() and "not verified" in command(
        "model.onnx", folder=tmp_path
    ).stdout


def test_an_interrupted_run_leaves_nothing(tmp_path):
    (folder := tmp_path / "work").mkdir()
    onnx.save(transformer_block(), folder / "model.onnx")
    (python := tmp_path / "python").write_text(f"#!/bin/sh\ntouch '{tmp_path}/started'\nexec sleep 600\n")
    python.chmod(0o755)
    arguments = [BINARY, "onnx", "model.onnx", "--verify", "--python", python, "-o", "out.onnx"]
    with subprocess.Popen(arguments, cwd=folder) as process:
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 2 and list(contents(folder)) == ["model.onnx"]
