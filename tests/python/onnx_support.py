"""Builds small synthetic models, tunes them, and compares the results under onnxruntime."""

import itertools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from support import BINARY

END = 2**63 - 1
# The sizes of the dynamic axes, in two runs.
SIZES = [{"batch": 1, "length": 5}, {"batch": 3, "length": 8}]
REFUSALS = (Fail, InvalidArgument, RuntimeException)
IR_VERSIONS = {7: 3, 8: 3, 9: 4, 10: 5, 11: 6, 13: 7, 14: 7, 17: 8, 18: 8, 20: 9, 21: 10, 23: 11, 24: 12}


class Builder:
    """`g.Add(x, 1.0)` adds a node. Numbers, lists and arrays among its inputs become initializers."""

    def __init__(self, opset=13, seed=0, prefix=""):
        self.opset, self.prefix, self.random = opset, prefix, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, *shape, dtype=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", dtype, shape))
        return self.inputs[-1].name

    def weight(self, *shape):
        scale = np.sqrt(max(np.prod(shape[1:]), 1))
        return self.constant(np.asarray(self.random.standard_normal(shape) / scale, np.float32))

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*inputs, n_outputs=1, **attributes):
            name = f"{self.prefix}{op}_{len(self.nodes)}"
            outputs = [f"{name}_out{index}" for index in range(n_outputs)]
            inputs = [self.constant(value) for value in inputs]
            self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
            return outputs[0] if n_outputs == 1 else outputs

        return add

    def on_axes(self, op, x, axes, **attributes):
        as_input = self.opset >= (13 if op in ("Squeeze", "Unsqueeze", "ReduceSum") else 18)
        add = getattr(self, op)
        return add(x, axes, **attributes) if as_input else add(x, axes=axes, **attributes)

    def batch_norm(self, x, n_channels):
        variance = self.random.uniform(0.5, 2, n_channels).astype(np.float32)
        return self.BatchNormalization(x, *(self.weight(n_channels) for _ in range(3)), variance)

    def graph(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)]
        return helper.make_graph(self.nodes, "synthetic", self.inputs, declared, self.initializers)

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset)]
        if IR_VERSIONS[self.opset] < 4:
            self.inputs += [
                helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in self.initializers
            ]
        model = helper.make_model(
            self.graph(*outputs), opset_imports=opsets, ir_version=IR_VERSIONS[self.opset]
        )
        for output, value in zip(model.graph.output, run(model.SerializeToString(), SIZES[0]), strict=True):
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            output.CopyFrom(helper.make_tensor_value_info(output.name, dtype, [None] * value.ndim))
        return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def run(model, sizes):
    session = session_of(model)
    return session.run(None, inputs_of(session, sizes))


def inputs_of(session, sizes):
    """`sizes` gives a dynamic axis its size by `(input, position)`, or else by its name."""
    random, inputs = np.random.default_rng(1), {}
    for wanted in session.get_inputs():
        shape = list(wanted.shape)
        for axis, name in enumerate(wanted.shape):
            if not isinstance(name, int):
                by_name = sizes.get(name, sizes["length" if axis else "batch"])
                shape[axis] = sizes.get((wanted.name, axis), by_name)
        dtype = np.dtype(wanted.type.replace("float)", "float32)")[len("tensor(") : -1])
        limit = 100 if wanted.name == "input_ids" else 2
        values = 2 * random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, limit, shape)
        inputs[wanted.name] = np.asarray(values).astype(dtype)
    return inputs


def dynamic_axes(session):
    return [
        (wanted.name, axis)
        for wanted in session.get_inputs()
        for axis, size in enumerate(wanted.shape)
        if not isinstance(size, int)
    ]


def odd_sizes(session):
    """Empty and single batches and lengths, and each axis unlike its namesakes.

    No axis is empty alone: Concat would accept that, and leave a part of its result uninitialised.
    """
    for batch, length in itertools.product([0, 1, 2], repeat=2):
        yield {"batch": batch, "length": length}
    for axis, size in itertools.product(dynamic_axes(session), [1, 6]):
        yield {**SIZES[1], axis: size}


def assert_same_outputs(before, after, tolerance=1e-4, more_sizes=odd_sizes):
    """At `SIZES`, and at whichever of `more_sizes` the original accepts."""
    onnx.checker.check_model(after, full_check=True)
    original = session_of(before)
    tuned = session_of(after)
    for sizes in [*SIZES, *more_sizes(original)]:
        inputs = inputs_of(original, sizes)
        try:
            outputs = original.run(None, inputs)
        except REFUSALS:
            if sizes in SIZES:
                raise
            continue
        for expected, found in zip(outputs, tuned.run(None, inputs), strict=True):
            if expected.dtype.kind == "f":
                scale = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=1e-2)
                np.testing.assert_allclose(
                    found, expected, tolerance, tolerance * scale, err_msg=str(sizes), strict=True
                )
            else:
                np.testing.assert_array_equal(found, expected, err_msg=str(sizes), strict=True)


def transformer_block(opset=11):
    """A layer norm, a projection and a GELU as old exports spell them, after two needless Transposes."""
    g = Builder(opset)
    x = g.Transpose(g.Transpose(g.input("batch", "length", 8), perm=[1, 0, 2]), perm=[1, 0, 2])
    centred = g.Sub(x, g.on_axes("ReduceMean", x, [-1]))
    root = g.Sqrt(g.Add(g.on_axes("ReduceMean", g.Pow(centred, 2.0), [-1]), 1e-12))
    y = g.MatMul(g.Add(g.Mul(g.Div(centred, root), g.weight(8)), g.weight(8)), g.weight(8, 64))
    return g.model(g.Mul(g.Mul(y, g.Add(g.Erf(g.Div(y, 2**0.5)), 1.0)), 0.5))


def record_profile(model, folder, optimised=False):
    """Three runs under onnxruntime's own profiler."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "onnxruntime_profile")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    for _ in range(3):
        session.run(None, inputs_of(session, SIZES[1]))
    return Path(session.end_profiling())


def command(*arguments, folder=None, **options):
    return subprocess.run([BINARY, "onnx", *arguments], capture_output=True, text=True, cwd=folder, **options)


@dataclass
class Tuned:
    source: Path
    path: Path
    report: dict

    @property
    def model(self):
        return onnx.load(self.path)

    @property
    def ops(self):
        return [node.op_type for node in onnx.load(self.path, load_external_data=False).graph.node]

    def matches(self, name):
        return self.entry(name)["matches"]

    def entry(self, name):
        return next(entry for entry in self.report["passes"] if entry["name"] == name)


def tune(folder, model, *arguments, tolerance=1e-4, more_sizes=odd_sizes):
    """Unless `tolerance` is None, the result must be valid and give the same outputs."""
    source, out = model, folder / "tuned.onnx"
    if not isinstance(model, Path):
        onnx.save(model, source := folder / "model.onnx")
    # A lossy result would not replace the exact one of an earlier call.
    for older in folder.glob("tuned.onnx*"):
        older.unlink()
    target = [] if "--target" in arguments else ["--target", "cpu"]
    done = command(source, "-o", out, "--format", "json", *target, *arguments, folder=folder)
    assert done.returncode == 0, done.stderr
    if tolerance is not None:
        assert_same_outputs(source, out, tolerance, more_sizes)
    return Tuned(source, out, json.loads(done.stdout))
