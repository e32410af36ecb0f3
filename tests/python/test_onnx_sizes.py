"""Sizes that are unequal, empty or too large for their type, in tuning and in verifying."""

import json
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_support import Builder, command, odd_sizes, tune

VERIFY = ["--verify", "--python", sys.executable]


def size(g, x, axis):
    return g.Gather(g.Shape(x), [axis])


def length_gap(g, x, y):
    return g.Neg(g.Sub(size(g, x, 1), size(g, y, 1)))


def test_axes_of_one_name_are_equal_only_if_a_node_forces_it(tmp_path):
    def tuned_ops(join):
        g = Builder()
        x = g.input("batch", "length")
        y = g.input("batch", "length")
        return tune(tmp_path, g.model(join(g, x, y), length_gap(g, x, y))).ops

    assert "Sub" in tuned_ops(lambda g, x, y: g.Add(x, y))
    assert "Sub" not in tuned_ops(lambda g, x, y: g.MatMul(x, g.Transpose(y)))


def test_a_node_that_may_not_run_forces_nothing(tmp_path):
    g = Builder()
    x = g.input("batch", "length")
    y = g.input("batch", "length")
    taken = Builder(prefix="taken")
    other = Builder(prefix="other")
    product = g.If(
        g.Equal(size(g, x, 1), size(g, y, 1)),
        then_branch=taken.graph(taken.MatMul(x, taken.Transpose(y))),
        else_branch=other.graph(other.Neg(x)),
    )
    assert "Sub" in tune(tmp_path, g.model(product, length_gap(g, x, y))).ops


def test_values_whose_sizes_may_differ_are_declared_by_other_names(tmp_path):
    g = Builder()
    inputs = [g.input("batch", "length") for _ in range(2)]
    model = g.model(*(g.Abs(g.Neg(g.Identity(x))) for x in inputs))
    graph = tune(tmp_path, model).model.graph
    first, second = (
        {dim.dim_param for dim in value.type.tensor_type.shape.dim} for value in graph.value_info
    )
    assert first == {"batch", "length"} and len(second - first) == 2
    assert graph.input == model.graph.input


def test_a_flattened_batch_may_be_empty(tmp_path):
    g = Builder()
    wider = g.Unsqueeze(g.input("batch", 3, "length"), [3])
    assert tune(tmp_path, g.model(g.Flatten(wider))).ops == ["Flatten"]


def test_a_computed_zero_in_a_target_copies_a_size(tmp_path):
    g = Builder()
    target = g.Concat(size(g, g.input("length"), 0), [-1], axis=0)
    reshaped = g.Reshape(g.input(4, 10), target)
    tune(tmp_path, g.model(g.Neg(size(g, reshaped, 0))))


def test_an_empty_part_says_nothing_of_a_concat_s_other_axes(tmp_path):
    g = Builder()
    past = g.input("batch", "length")
    joined = g.Concat(past, g.input("batch", "length"), axis=0)
    empty_past = {"batch": 2, "length": 3, (past, 0): 0, (past, 1): 0}
    tune(tmp_path, g.model(length_gap(g, past, joined)), more_sizes=lambda _: [empty_past])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_size_arithmetic_wraps(tmp_path, dtype):
    g = Builder()
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    length = g.Cast(size(g, g.input("batch", "length"), 1), to=to)
    large = dtype([np.iinfo(dtype).max // 2])
    restored = g.Cast(g.Div(g.Mul(length, large), large), to=TensorProto.INT64)
    assert "Div" in tune(tmp_path, g.model(g.Neg(restored))).ops


def test_arithmetic_that_cannot_wrap_is_simplified(tmp_path):
    g = Builder()
    x = g.input("batch", "length")
    count = g.Mul(g.Mul(size(g, x, 0), size(g, x, 1)), [12])
    assert "Div" not in tune(tmp_path, g.model(g.Neg(g.Div(count, [12])))).ops


def test_attention_fuses_though_its_operands_may_be_empty_or_broadcast(tmp_path):
    g = Builder(23)
    q, k = (g.input("batch", 2, "length", 4) for _ in range(2))
    v = g.Neg(k)
    scores = g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), g.input("batch", 1, 1, "length"))

    def sizes(session):
        yield from odd_sizes(session)
        yield {"batch": 2, "length": 0, (q, 2): 3}
        yield {"batch": 1, "length": 4, ("x2", 0): 2}

    tuned = tune(tmp_path, g.model(g.MatMul(g.Softmax(scores), v)), "--opt-level", "3", more_sizes=sizes)
    assert "Attention" in tuned.ops and "Softmax" not in tuned.ops


def test_a_raised_softmax_still_takes_an_empty_axis(tmp_path):
    g = Builder(11)
    model = g.model(g.Softmax(g.input("batch", 3, "length")))
    assert "Flatten" in tune(tmp_path, model, "--opset", "14").ops
    assert "no rule for the Softmax" in command("model.onnx", "--opset", "13", folder=tmp_path).stderr


def outcomes(tuned):
    return {tuple(map(tuple, trial["shapes"].values())): trial["outcome"] for trial in tuned.report["sizes"]}


def test_verify_says_which_sizes_it_compared_and_which_the_original_refuses(tmp_path):
    g = Builder()
    tuned = tune(tmp_path, g.model(g.Add(g.input("batch"), g.input("batch"))), *VERIFY)
    assert tuned.report["verification"].endswith(
        "at batch=1; batch=3. Also at the last of those with batch=0; batch=5; x0[0]=1; x1[0]=1."
        " The original refuses that with x0[0]=0; x0[0]=5; x1[0]=0; x1[0]=5."
    )
    assert outcomes(tuned)[(1,), (3,)] == "equal" and outcomes(tuned)[(5,), (3,)] == "refused"


def test_verify_finds_the_sizes_of_a_cache_whose_axes_share_a_name(tmp_path):
    g = Builder()
    for name in ["past", "tokens", "mask"]:
        g.inputs.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length"]))
    g.MatMul(g.Concat("past", "tokens", axis=1), g.Transpose("mask"))
    output = onnx.helper.make_tensor_value_info(g.nodes[-1].output[0], TensorProto.FLOAT, [None, None])
    graph = onnx.helper.make_graph(g.nodes, "decoder", g.inputs, [output])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=7)
    found = outcomes(tune(tmp_path, model, *VERIFY, tolerance=None))
    # By name: the mask, the past and the tokens.
    assert found[(3, 12), (3, 0), (3, 12)] == found[(3, 5), (3, 4), (3, 1)] == "equal"


def test_verify_does_not_blame_the_result_for_memory_that_the_original_leaves_uninitialised(tmp_path):
    g = Builder()
    a, b, c = (g.Neg(g.input("batch", 64)) for _ in range(3))
    tuned = tune(tmp_path, g.model(g.Concat(g.Abs(c), g.Concat(a, b, axis=1), axis=1)), *VERIFY)
    assert tuned.report["verified"] and outcomes(tuned)[(0, 64), (0, 64), (0, 64)] == "equal"


def python_with(folder, patch):
    """A Python that runs `patch`, which sees `inputs` and `is_tuned`, before each run of a model."""
    (folder / "sitecustomize.py").write_text(
        "import os, onnxruntime\n"
        "plain = onnxruntime.InferenceSession.run\n"
        "def run(self, names, inputs):\n"
        "    is_tuned = 'model.onnx' not in self._model_path\n"
        f"    {patch}\n"
        "    return plain(self, names, inputs)\n"
        "onnxruntime.InferenceSession.run = run\n"
    )
    (python := folder / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    return python


@pytest.mark.parametrize(
    ("condition", "where"),
    [
        ("len(inputs['x0']) == 0", "at batch=0"),
        ("len(inputs['x0']) != len(inputs['x1'])", "at x0[0]=1 x1[0]=3"),
    ],
)
def test_verify_stops_a_result_that_fails_only_at_odd_sizes(tmp_path, condition, where):
    g = Builder()
    onnx.save(g.model(g.Add(g.input("batch"), g.input("batch"))), tmp_path / "model.onnx")
    python = python_with(tmp_path, f"assert not (is_tuned and {condition})")
    done = command("model.onnx", "--verify", "--python", python, "-o", "out.onnx", folder=tmp_path)
    assert done.returncode == 1 and where in done.stderr and not (tmp_path / "out.onnx").exists()


def test_verify_does_not_blame_a_lossy_pass_for_the_fault_of_an_exact_one(tmp_path):
    g = Builder()
    onnx.save(g.model(g.MatMul(g.input("batch", 4), g.weight(4, 4))), tmp_path / "model.onnx")
    python = python_with(tmp_path, "assert not is_tuned")
    done = command("model.onnx", "--select", "float16", "--verify", "--python", python, folder=tmp_path)
    assert done.returncode == 1 and "It also differs without float16" in done.stderr
    assert "leave out --verify" not in done.stderr


def test_verify_lists_every_size_of_a_model_with_many_inputs(tmp_path):
    g = Builder()
    model = g.model(g.Sum(*(g.input(f"axis_{'x' * index}") for index in range(120))))
    report = tune(tmp_path, model, *VERIFY, tolerance=None).report
    assert report["verified"] and len(json.dumps(report["sizes"])) > 2**16


def test_verify_goes_on_after_sizes_that_crash_the_runtime(tmp_path):
    g = Builder()
    python = python_with(tmp_path, "len(inputs['x0']) or os._exit(9)")
    tuned = tune(tmp_path, g.model(g.Neg(g.input("batch"))), "--verify", "--python", python)
    assert outcomes(tuned) == {((1,),): "equal", ((3,),): "equal", ((0,),): "refused", ((5,),): "equal"}
