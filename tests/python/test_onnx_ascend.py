"""The auto-optimizer's knowledges, on synthetic graphs. Each case that trips the original says how."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_support import END, Builder, command, tune

INT32, INT64, FLOAT = TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT


@pytest.fixture
def apply(tmp_path):
    """Runs one knowledge by its original name, and nothing else but tidying."""

    def applied(knowledge, model, matches=True, **options):
        tuned = tune(
            tmp_path, model, "--opt-level", "0", "--target", "ascend", "--select", knowledge, **options
        )
        (entry,) = (entry for entry in tuned.report["passes"] if entry["knowledge"] == knowledge)
        assert entry["ran"] and (entry["matches"] > 0) == matches
        return tuned

    return applied


def attributes(tuned, op, name):
    nodes = [node for node in tuned.model.graph.node if node.op_type == op]
    return [helper.get_node_attr_value(node, name) for node in nodes]


@pytest.mark.parametrize("opset", [11, 13])
def test_a_causal_conv1d_keeps_its_length(apply, opset):
    """The original pads both ends with the first pad."""
    g = Builder(opset)
    tuned = apply("Conv1d2Conv2d", g.model(g.Conv(g.input("batch", 2, 8), g.weight(4, 2, 3), pads=[2, 0])))
    assert attributes(tuned, "Conv", "pads") == [[0, 2, 0, 0]]


def test_a_conv1d_region_lifts_its_constants_and_converts_once(apply):
    """The original leaves a [C, 1] bias to broadcast on the wrong axis."""
    g = Builder()
    y = g.Relu(g.batch_norm(g.Add(g.Conv(g.input("batch", 2, 8), g.weight(4, 2, 3)), g.weight(4, 1)), 4))
    tuned = apply("Conv1d2Conv2d", g.model(g.Conv(y, g.weight(4, 4, 1), strides=[2])))
    assert tuned.ops == ["Unsqueeze", "Conv", "Add", "BatchNormalization", "Relu", "Conv", "Squeeze"]


def test_conv1ds_may_share_a_weight(apply):
    """The original edits it in place, twice."""
    g = Builder()
    weight = g.weight(2, 2, 3)
    apply("Conv1d2Conv2d", g.model(g.Conv(g.Conv(g.input("batch", 2, 8), weight), weight), g.Neg(weight)))


def test_slices_merge_without_steps(apply):
    """The original throws if the last has none, and fills in one step for any number of axes."""
    g = Builder()
    y = g.Slice(g.input("batch", 6, 6, 6), [1, 2], [5, END], [1, -2])
    assert apply("MergeConsecutiveSlice", g.model(g.Slice(y, [1], [-1], [3]))).ops == ["Slice"]


def test_slices_of_one_axis_merge(apply):
    """The original never merges them."""
    g = Builder()
    y = g.Slice(g.input("batch", 20), [1], [18], [1], [2])
    assert apply("MergeConsecutiveSlice", g.model(g.Slice(y, [2], [-1], [-1], [3]))).ops == ["Slice"]


def test_a_wide_region_of_any_shape_is_turned_with_its_constants(apply):
    """The original knows only AASIST's."""
    g = Builder()
    y = g.Conv(g.input("batch", 1, 3, 20000), g.weight(2, 1, 2, 3), pads=[0, 1, 1, 2])
    y = g.Conv(g.Relu(g.Mul(y, g.weight(20001))), g.weight(1, 2, 1, 3), strides=[1, 2], dilations=[1, 3])
    tuned = apply("TransposeLargeInputConv", g.model(y))
    assert tuned.ops == ["Transpose", "Conv", "Mul", "Relu", "Conv", "Transpose"]


def test_concats_merge_in_place(apply):
    """The original puts the inner inputs first, and tells -1 from 1."""
    g = Builder()
    a, b, c = (g.input("batch", 2) for _ in range(3))
    tuned = apply("MergeConsecutiveConcat", g.model(g.Concat(c, g.Concat(a, b, axis=-1), axis=1)))
    assert [list(node.input) for node in tuned.model.graph.node] == [[c, a, b]]


@pytest.mark.parametrize("reader", ["output", "body"])
def test_outputs_and_bodies_count_as_consumers(apply, reader):
    """The original's test for one consumer sees neither."""
    g, body = Builder(), Builder(prefix="body")
    x = g.input("batch", 2)
    inner = g.Concat(x, g.Neg(x), axis=1)
    branch = body.graph(body.Abs(inner))
    other = inner if reader == "output" else g.If(True, then_branch=branch, else_branch=branch)
    apply("MergeConsecutiveConcat", g.model(g.Concat(inner, x, axis=1), other), matches=False)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_type_cast_leaves_a_valid_model(apply, opset):
    """The original relabels ConstantOfShape's bytes, half rewires a shared constant, and ignores opsets."""
    g = Builder(opset)
    x, shared = g.input("batch", 100, dtype=INT64), g.constant(np.arange(100))
    filled = g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(np.array([3])))
    y = g.Mul(g.Add(g.Add(x, shared), filled), shared)
    tuned = apply(
        "TypeCast", g.model(g.Slice(y, [1], [END], [1]), g.TopK(y, [2], n_outputs=2)[0]), tolerance=0
    )
    inferred = onnx.shape_inference.infer_shapes(tuned.model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}
    assert {types[node.output[0]] for node in inferred.node if node.op_type in ("Add", "Mul")} == {INT32}


def test_type_cast_spares_a_constant_that_does_not_fit(apply):
    """The original clamps it."""
    g = Builder()
    apply("TypeCast", g.model(g.Add(g.input("batch", 100, dtype=INT64), 2**40)), matches=False, tolerance=0)


def joint_projection(g, *steps):
    y = g.MatMul(g.input("batch", "length", 8), g.weight(8, 24))
    for op, operand in steps:
        y = getattr(g, op)(y, operand)
    return g.Transpose(g.Reshape(y, [0, 0, 3, 2, 4]), perm=[2, 0, 3, 1, 4])


def test_qkv_splits_past_scalar_constants(apply):
    """The original cannot split a constant of one element."""
    g = Builder()
    joint = joint_projection(g, ("Add", g.weight(24)), ("Mul", 0.5), ("Div", [2.0]))
    tuned = apply("SplitQKVMatmul", g.model(*(g.Gather(joint, index) for index in [2, 0, 1])))
    assert tuned.ops.count("MatMul") == 3 and "Gather" not in tuned.ops


def test_a_qkv_branch_may_have_a_transpose_and_another_consumer(tmp_path):
    """The original composes the Transpose in place, under the other consumer's feet."""
    g = Builder()
    joint = joint_projection(g)
    q, k, v = (g.Gather(joint, index) for index in range(3))
    model = g.model(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), g.Add(k, v))
    assert tune(tmp_path, model, "--opt-level", "4", "--target", "ascend").matches("split-qkv-matmul") == 1
    tuned = tune(tmp_path, model, "--opt-level", "4", "--select", "split-qkv-matmul")
    assert tuned.entry("combine-parallel-matmul")["reason"] == "would undo split-qkv-matmul"


@pytest.mark.parametrize("given", [{}, {"kernel_shape": [401]}, {"pads": [200, 200]}, {"pads": [400, 3]}])
def test_a_long_kernel_splits_whatever_attributes_it_has(apply, given):
    """The original throws without `pads`, and misses a Conv without `kernel_shape`."""
    g = Builder()
    y = g.Conv(g.input("batch", 2, 900), g.weight(3, 2, 401), g.weight(3), **given)
    assert attributes(apply("SplitLargeKernelConv", g.model(y)), "Conv", "kernel_shape") == [
        [144],
        [144],
        [113],
    ]


def resizing():
    g = Builder()
    return g.model(g.Resize(g.input("batch", 1, 4, 4), "", [1.0, 1.0, 2.0, 2.0], mode="linear"))


def test_resize_becomes_nearest_only_by_name(apply, tmp_path):
    """The knowledge base that MindStudio ships lists it, although it changes results."""
    base = tmp_path / "ecosystem.json"
    base.write_text(json.dumps({"model_list": [{"model_name": "KnowledgeResizeModeToNearest"}]}))
    tuned = tune(tmp_path, resizing(), "--opt-level", "4", "--target", "ascend", "--knowledge-base", base)
    assert attributes(tuned, "Resize", "mode") == [b"linear"]
    assert (
        "resize-mode-to-nearest did not run (lossy" in command(tuned.source, "--knowledge-base", base).stderr
    )
    assert attributes(apply("ResizeModeToNearest", resizing(), tolerance=None), "Resize", "mode") == [
        b"nearest"
    ]


def test_topk_fix_copies_a_shared_count(apply):
    """The original retypes it in place."""
    g = Builder()
    x, count = g.input("batch", 4), g.constant([2])
    values, indices = g.TopK(x, count, n_outputs=2)
    graph = apply("TopkFix", g.model(values, indices, g.ConstantOfShape(count)), tolerance=None).model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes = {node.op_type: node for node in graph.node}
    assert (types[nodes["TopK"].input[1]], types[nodes["ConstantOfShape"].input[0]]) == (INT32, INT64)
    assert nodes["Cast"].output == [indices]


@pytest.mark.parametrize("middle", [INT32, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.DOUBLE])
def test_casts_collapse_only_through_a_type_that_loses_nothing(apply, middle):
    """The original collapses them all."""
    g = Builder()
    y = g.Neg(g.Cast(g.Cast(g.input("batch", 9), to=middle), to=FLOAT))
    apply("MergeCasts", g.model(y), matches=middle == TensorProto.DOUBLE, tolerance=0)


@pytest.mark.parametrize("bounds", [(2, 2), (3, 1), (9, END), (-1, 3)])
def test_an_empty_slice_leaves_its_concat_but_not_its_other_readers(apply, bounds):
    """The original deletes it, and knows only equal bounds."""
    g = Builder()
    x = g.input("batch", 4)
    empty = g.Slice(x, [bounds[0]], [bounds[1]], [1])
    tuned = apply("EmptySliceFix", g.model(g.Neg(g.Concat(empty, x, axis=1)), g.Shape(empty)))
    assert sorted(tuned.ops) == ["Neg", "Shape", "Slice"]


def test_a_reshape_target_is_proved_and_no_dump_is_written(apply, tmp_path):
    g = Builder(14)
    x = g.input("batch", "length", 8)
    target = g.Concat(g.Slice(g.Shape(x), [0], [2]), [2, 4], axis=0)
    tuned = apply("DynamicReshape", g.model(g.Reshape(x, target, allowzero=1)))
    assert tuned.ops == ["Reshape"]
    assert numpy_helper.to_array(tuned.model.graph.initializer[0]).tolist() == [0, 0, 2, 4]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "tuned.onnx"]


def test_a_reshape_target_that_only_samples_would_call_constant_stays(apply):
    """Below 65, where the original samples, the first size is the length."""
    g = Builder()
    x = g.input("length", "batch", 8)
    capped = g.Min(g.Slice(g.Shape(x), [0], [1]), [64])
    apply("DynamicReshape", g.model(g.Reshape(x, g.Concat(capped, [-1], axis=0))), matches=False)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_gathers_become_a_split_with_gaps(apply, opset):
    g = Builder(opset)
    x = g.Neg(g.input("batch", 7))
    parts = [g.Abs(g.Gather(x, indices, axis=1)) for indices in [0, [2, 3], [2, 3], -1]]
    assert "Gather" not in apply("GatherToSplit", g.model(*parts)).ops


def test_a_gather_past_the_end_does_not_become_a_split(apply):
    """The original lets an index equal to the size through."""
    g = Builder()
    x = g.Neg(g.input("batch", 3))
    model = g.model(g.Add(g.Gather(x, 0, axis=1), g.Gather(x, 2, axis=1)))
    model.graph.initializer[1].raw_data = np.int64(3).tobytes()
    apply("GatherToSplit", model, matches=False, tolerance=None)


@pytest.mark.parametrize(
    ("kernel", "given", "stages"),
    [
        ([32, 64], {}, [[8, 16], [4, 4]]),
        ([17, 17], {}, [[1, 17], [17, 1]]),
        ([1, 257], {}, [[1, 257]]),
        ([32, 32], {"pads": [2] * 4}, [[32, 32]]),
        ([32, 32], {"ceil_mode": 1}, [[32, 32]]),
    ],
)
def test_a_large_pool_splits_unless_it_pads(apply, kernel, given, stages):
    """The original copies the pads and the ceil mode to every stage."""
    g = Builder()
    y = g.AveragePool(g.input("batch", 1, 70, 300), kernel_shape=kernel, strides=kernel, **given)
    tuned = apply("AvgPoolSplit", g.model(y), matches=len(stages) > 1)
    assert attributes(tuned, "AveragePool", "kernel_shape") == stages


@pytest.mark.parametrize(("back", "folds"), [([0, 2, 3, 1], True), ([0, 3, 2, 1], False)])
def test_a_batch_norm_folds_between_opposite_transposes(apply, back, folds):
    g = Builder()
    y = g.Transpose(g.batch_norm(g.Transpose(g.input("batch", 3, 3, 3), perm=[0, 3, 1, 2]), 3), perm=back)
    assert (apply("BNFolding", g.model(y), matches=folds).ops == ["Mul", "Add"]) == folds


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [3, 0, 1, 2]])
def test_two_reflecting_pads_keep_their_own_widths(apply, pads):
    """The original takes the last pad for all, leaves a pad of 1 unconnected, and repeats node names."""
    g = Builder()
    y = g.input("batch", 1, 5, 6)
    for _ in range(2):
        y = g.Pad(y, [0, 0, *pads[:2], 0, 0, *pads[2:]], mode="reflect")
    tuned = apply("ModifyReflectionPad", g.model(y), tolerance=0)
    assert "Pad" not in tuned.ops and len({node.name for node in tuned.model.graph.node}) == len(tuned.ops)


def test_every_knowledge_but_big_kernel_is_offered(tmp_path):
    tuned = tune(tmp_path, resizing())
    assert len([entry for entry in tuned.report["passes"] if entry["knowledge"]]) == 16
    done = command(tuned.source, "--select", "BigKernel")
    assert done.returncode == 2 and "there is no pass `BigKernel`" in done.stderr
