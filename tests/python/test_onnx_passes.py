"""The general passes, their choice, and the raising of the opset, on synthetic graphs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_support import END, Builder, command, transformer_block, tune
from support import ROOT

FLOAT = TensorProto.FLOAT


def ran(tuned):
    return {entry["name"] for entry in tuned.report["passes"] if entry["ran"]}


def test_levels_add_up_and_ignore_beats_select(tmp_path):
    model = transformer_block(20)
    by_level = [tune(tmp_path, model, "--opt-level", str(level)) for level in range(5)]
    for level, tuned in enumerate(by_level):
        assert {tuned.entry(name)["level"] for name in ran(tuned)} == set(range(level + 1))
    assert [tuned.report["nodes_after"] for tuned in by_level] == [17, 15, 15, 3, 3]
    assert ran(tune(tmp_path, model)) == ran(by_level[2])

    tuned = tune(
        tmp_path, model, "--select", "fuse-gelu,fuse-layer-norm", "--ignore", "fuse-gelu,merge-transposes"
    )
    assert tuned.ops.count("Transpose") == 2 and "Erf" in tuned.ops and "LayerNormalization" in tuned.ops
    reasons = [
        tuned.entry(name)["reason"] for name in ["fuse-gelu", "fuse-layer-norm", "fuse-gemm", "keep-dims"]
    ]
    assert reasons == ["named in --ignore", "named in --select", "needs level 3", "level 1 is reached"]
    entry = tuned.entry("fuse-layer-norm")
    assert (entry["matches"], entry["nodes_removed"], entry["nodes_added"]) == (1, 9, 1)


def test_the_manual_lists_every_pass_at_its_level(tmp_path):
    manual = (ROOT / "docs" / "onnx-passes.md").read_text()
    for entry in tune(tmp_path, transformer_block()).report["passes"]:
        level = "lossy" if entry["lossy"] else "named" if entry["level"] is None else entry["level"]
        assert f"| `{entry['name']}` | {level} |" in manual


def test_the_opset_rises_only_when_asked(tmp_path):
    tuned = tune(tmp_path, transformer_block(), "--opt-level", "4", "--select", "fuse-gelu")
    assert tuned.model.opset_import[0].version == 11
    assert tuned.entry("fuse-gelu")["reason"] == "needs opset 20, and the model has 11"
    tuned = tune(tmp_path, transformer_block(), "--opt-level", "3", "--opset", "20")
    assert tuned.ops == ["LayerNormalization", "MatMul", "Gelu"]
    assert helper.get_node_attr_value(tuned.model.graph.node[0], "epsilon") == np.float32(1e-12)


@pytest.mark.parametrize("opset", [9, 10, 11, 12, 13, 18, 21, 26])
def test_old_operators_keep_their_meaning_in_a_new_opset(tmp_path, opset):
    g = Builder(8)
    x = g.input("batch", 2, 4, 4)
    y = g.Pad(g.Slice(x, starts=[1], ends=[4], axes=[2]), pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5)
    y = g.Softmax(g.Dropout(g.Clip(g.batch_norm(y, 2), max=1.0), ratio=0.3))
    outputs = [g.Upsample(y, scales=[1.0, 1.0, 2.0, 1.5], mode=mode) for mode in ["nearest", "linear"]]
    outputs += [*g.Split(y, axis=1, n_outputs=2), *g.Split(y, axis=3, split=[2, 3], n_outputs=2)]
    outputs += [
        g.Squeeze(g.ReduceMax(g.ReduceSum(y, axes=[1]), axes=[2]), axes=[1]),
        g.TopK(x, k=2, n_outputs=2)[0],
    ]
    tuned = tune(tmp_path, g.model(*outputs), "--opset", str(opset), "--opt-level", "0")
    assert tuned.model.opset_import[0].version == opset


@pytest.mark.parametrize(
    ("opset", "cause"), [("9", "can only be raised"), ("99", "are known"), ("17", "the Odd node")]
)
def test_an_opset_out_of_reach_is_refused(tmp_path, opset, cause):
    model = transformer_block()
    model.graph.node[0].op_type = "Odd"
    onnx.save(model, tmp_path / "model.onnx")
    done = command("model.onnx", "--opset", opset, "-o", "out.onnx", folder=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "out.onnx").exists()


def rms_norm(g):
    x = g.input("batch", "length", 8)
    root = g.Sqrt(g.Add(g.on_axes("ReduceMean", g.Pow(x, 2.0), [-1]), 1e-6))
    return g.Mul(g.weight(8), g.Mul(x, g.Div(1.0, root)))


def group_norm(g, height=4):
    x = g.input("batch", 6, height, 3)
    y = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0], epsilon=1e-3)
    return g.Add(g.Mul(g.Reshape(y, g.Shape(x)), g.weight(6, 1, 1)), g.weight(6, 1, 1))


def tanh_gelu(g):
    x = g.input("batch", 8)
    inner = g.Mul((2 / np.pi) ** 0.5, g.Add(x, g.Mul(0.044715, g.Pow(x, 3.0))))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


def attention(g):
    q, k, v = (g.input(3, 2, 5, 4) for _ in range(3))
    scores = g.MatMul(g.Mul(q, 0.7), g.Mul(g.Transpose(k, perm=[0, 1, 3, 2]), 0.7))
    return g.MatMul(g.Softmax(scores, axis=-1), v)


def masked_attention(g, mask=None):
    q, k, v = (g.input(3, 2, 5, 4) for _ in range(3))
    scores = g.Div(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 2.0)
    mask = g.input("batch", 1, 1, 5) if mask is None else mask
    return g.MatMul(g.Softmax(g.Add(scores, mask), axis=3), v)


def rotary(g, halves=None):
    x, angles = g.input(2, 2, 5, 4), g.input(2, 1, 5, 2)
    angles = g.Concat(angles, halves(angles) if halves else angles, axis=-1)
    turned = g.Concat(g.Neg(g.Slice(x, [2], [END], [3])), g.Slice(x, [0], [2], [3]), axis=-1)
    return g.Add(g.Mul(x, g.Cos(angles)), g.Mul(turned, g.Sin(angles)))


def gated(gate):
    return lambda g: g.Mul(x := g.input("batch", 4), gate(g, x))


def conv(g, x=None):
    return g.Conv(x or g.input("batch", 2, 5, 5), g.weight(4, 2, 3, 3))


def padded(g):
    return g.Pad(g.input("batch", 2, 5, 5), [0, 0, 1, 2, 0, 0, 0, 1])


def parallel(layer, *shape):
    return lambda g: g.Sum(*[layer(g, x) for x in [g.input(*shape)] * 3])


CASES = {
    "rms norm": (rms_norm, "RMSNormalization"),
    "group norm": (group_norm, "GroupNormalization"),
    "group norm that may be empty": (
        lambda g: group_norm(g, "length"),
        "Reshape InstanceNormalization Reshape Mul Add",
    ),
    "tanh gelu": (tanh_gelu, "Gelu"),
    "attention": (attention, "Attention"),
    "masked attention": (masked_attention, "Equal Where Expand Attention"),
    "attention with wholly masked rows": (
        lambda g: masked_attention(g, np.full((5, 5), np.finfo(np.float32).min)),
        "Attention",
    ),
    "rotary": (rotary, "Concat Cos Slice Squeeze Sin Slice Squeeze RotaryEmbedding"),
    "rotary with unequal halves": (
        lambda g: rotary(g, g.Abs),
        "Abs Concat Slice Neg Slice Concat Cos Mul Sin Mul Add",
    ),
    "hard swish": (gated(lambda g, x: g.HardSigmoid(x, alpha=1 / 6)), "HardSwish"),
    "another hard gate": (gated(lambda g, x: g.HardSigmoid(x)), "HardSigmoid Mul"),
    "mish": (gated(lambda g, x: g.Tanh(g.Softplus(x))), "Mish"),
    "swish": (gated(lambda g, x: g.Sigmoid(x)), "Swish"),
    "batch norm and scale into conv": (lambda g: g.Mul(g.batch_norm(conv(g), 4), g.weight(4, 1, 1)), "Conv"),
    "scale by width": (lambda g: g.Mul(conv(g), g.weight(3)), "Conv Mul"),
    "batch norm into grouped transposed conv": (
        lambda g: g.batch_norm(g.ConvTranspose(g.input("batch", 4, 3), g.weight(4, 3, 2), group=2), 6),
        "ConvTranspose",
    ),
    "pad into conv": (lambda g: conv(g, padded(g)), "Conv"),
    "pad before max pool": (lambda g: g.MaxPool(padded(g), kernel_shape=[2, 2]), "Pad MaxPool"),
    "gemm": (
        lambda g: g.Add(g.MatMul(g.Transpose(g.input(4, "batch")), g.weight(4, 3)), g.weight(3)),
        "Gemm",
    ),
    "parallel matmuls": (
        parallel(lambda g, x: g.MatMul(x, g.weight(4, 3)), "batch", 2, 4),
        "MatMul Split Sum",
    ),
    "parallel gemms": (
        parallel(lambda g, x: g.Gemm(x, g.weight(3, 4), g.weight(3), transB=1), "batch", 4),
        "Gemm Split Sum",
    ),
    "parallel convs": (parallel(conv, "batch", 2, 5, 5), "Conv Split Sum"),
    "equal nodes": (lambda g: g.Add(g.Exp(x := g.input("batch", 2)), g.Exp(x)), "Exp Add"),
    "ones that broadcast": (lambda g: g.Neg(g.Mul(g.input("batch", 1), np.ones(3, np.float32))), "Mul Neg"),
    "a huge fill": (lambda g: g.Add(g.input(1), g.ConstantOfShape([1024, 1024])), "ConstantOfShape Add"),
    "dequantised weight": (
        lambda g: g.Add(g.input(2), g.DequantizeLinear(np.int8([1, 2]), 0.5)),
        "DequantizeLinear Add",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_left_at_the_highest_level(tmp_path, case):
    build, expected = CASES[case]
    g = Builder(13)
    tuned = tune(tmp_path, g.model(build(g)), "--opt-level", "4", "--opset", "24")
    assert sorted(tuned.ops) == sorted(expected.split())


def test_random_operators_are_neither_folded_nor_merged(tmp_path):
    g = Builder()
    x = g.weight(3)
    draws = [draw() for draw in [lambda: g.RandomNormalLike(x), lambda: g.Dropout(x, 0.5, True)] * 2]
    assert len(tune(tmp_path, g.model(g.Sum(*draws)), "--opt-level", "4", tolerance=None).ops) == 5


def test_an_initializer_that_is_also_an_input_is_no_constant(tmp_path):
    g = Builder()
    default = g.constant([1.0])
    model = g.model(g.Neg(g.Mul(g.input(2), default)))
    model.graph.input.append(helper.make_tensor_value_info(default, FLOAT, [1]))
    tuned = tune(tmp_path, model, "--opt-level", "4")
    assert tuned.ops == ["Mul", "Neg"] and tuned.model.graph.input == model.graph.input
    assert tune(tmp_path, model, "--select", "freeze-initializers").ops == ["Neg"]


def test_ir_3_lists_its_new_initializers_as_inputs(tmp_path):
    g = Builder(8)
    tuned = tune(tmp_path, g.model(g.batch_norm(conv(g), 4)), "--opt-level", "3")
    assert (tuned.ops, tuned.model.ir_version, len(tuned.model.graph.input)) == (["Conv"], 3, 3)


@pytest.mark.parametrize(("name", "op"), [("fast-gelu", "Tanh"), ("float16", "Cast")])
def test_a_lossy_pass_runs_by_name_and_stays_close(tmp_path, name, op):
    assert op not in tune(tmp_path, transformer_block(), "--opt-level", "4").ops
    assert op in tune(tmp_path, transformer_block(), "--select", name, tolerance=3e-3).ops


def test_a_loop_s_body_is_tuned_but_its_declared_shapes_are_not_believed(tmp_path):
    g, body = Builder(11), Builder(11, prefix="body")
    x, one = g.input(2), g.constant(1.0)
    declared = [
        ("turn", TensorProto.INT64, []),
        ("goes_on", TensorProto.BOOL, []),
        ("grown", FLOAT, ["size"]),
    ]
    body.inputs += [helper.make_tensor_value_info(*declaration) for declaration in declared]
    longer = body.Concat(body.Concat(body.Mul("grown", one), x, axis=0), body.Neg(body.Neg(x)), axis=0)
    size = body.ReduceSum(body.Shape("grown"), axes=[0])
    graph = body.graph(body.Identity("goes_on"), longer, size)
    for output, dtype in zip(graph.output, [TensorProto.BOOL, FLOAT, TensorProto.INT64], strict=True):
        output.type.tensor_type.elem_type = dtype
    tuned = tune(tmp_path, g.model(*g.Loop(3, True, x, body=graph, n_outputs=2)), "--opset", "13")
    inner = tuned.model.graph.node[0].attribute[0].g
    assert sorted(node.op_type for node in inner.node) == ["Concat", "Identity", "ReduceSum", "Shape"]
    assert one not in [tensor.name for tensor in tuned.model.graph.initializer]
