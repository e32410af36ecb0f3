"""Seeded random graphs of what the passes look for, and of near misses, with shared and exposed values."""

import os
import random
import subprocess

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper
from onnx_support import END, REFUSALS, SIZES, Builder, dynamic_axes, odd_sizes, run, tune
from support import BINARY, PATIENCE_S

N_GRAPHS = int(os.environ.get("HOTFUSE_RANDOM_GRAPHS", 80))
EXTREMES = [0, 1, -1, 2, -2, 3, 64, 65, 2**24, 2**31, 2**40, 2**62, END, -END, -END - 1]
OPERATORS = sorted({schema.name for schema in defs.get_all_schemas() if not schema.domain})
ATTRIBUTES = ["axis", "axes", "perm", "pads", "strides", "kernel_shape", "group", "split", "to", "k", "start"]
BY_NAME = "type-cast,topk-fix,empty-slice-fix,float16,fast-gelu,resize-mode-to-nearest,freeze-initializers"
ZERO = numpy_helper.from_array(np.int64([0]))


class Grower:
    """Each `step_` takes a value and its shape, and gives new ones, or None if it does not fit."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.pick = self.dice.choice
        self.g = Builder(self.pick([11, 13, 14, 17, 18, 20, 23, 24]), seed)
        shapes = [
            ["batch", 4, 6, 6],
            ["batch", "length", 8],
            ["batch", 6],
            [2, 4, 12],
            ["batch", 2, "length", 4],
        ]
        self.values = [(self.g.input(*shape), shape) for shape in self.dice.sample(shapes, 2)]

    def model(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        step = self.pick(steps)
        while len(self.values) < 30:
            step = step if self.dice.random() < 0.3 else self.pick(steps)
            grown = step(*(self.values[-1] if self.dice.random() < 0.8 else self.pick(self.values)))
            if (
                grown
                and 1 <= len(grown[1]) <= 5
                and np.prod([n for n in grown[1] if isinstance(n, int)]) < 3000
            ):
                self.values.append(grown)
        read = {name for node in self.g.nodes for name in node.input}
        ends = [name for name, _ in self.values[2:] if name not in read]
        # A value from the middle of a pattern must survive it.
        inner = [node.output[0] for node in self.dice.sample(self.g.nodes, 3) if node.op_type != "Split"]
        return self.g.model(*ends, *inner)

    def axis(self, shape, fixed=False):
        axes = [axis for axis, size in enumerate(shape) if not fixed or isinstance(size, int)]
        return self.pick(axes) if axes else None

    def spelled(self, axis, shape):
        return self.pick([axis, axis - len(shape)])

    def sizes(self, x, shape):
        """Computed as the exporters do."""
        g, parts = self.g, []
        for size in shape:
            if isinstance(size, int):
                parts.append([size])
            else:
                source, dims = self.pick([value for value in self.values if size in value[1]])
                parts.append(g.on_axes("Unsqueeze", g.Gather(g.Shape(source), dims.index(size)), [0]))
        return g.Concat(*parts, axis=0)

    def step_unary(self, x, shape):
        return getattr(self.g, self.pick(["Relu", "Tanh", "Neg", "Abs", "Identity", "Dropout", "Sigmoid"]))(
            x
        ), shape

    def step_constant_operand(self, x, shape):
        dims = [n if isinstance(n, int) and self.dice.random() < 0.4 else 1 for n in shape]
        dims = self.pick([dims, dims[1:], dims[-1:], [], [1, *dims]])
        op = self.pick(["Add", "Sub", "Mul", "Div"])
        value = self.pick(
            [self.g.random.uniform(0.5, 2, dims), np.ones(dims), np.full(dims, float(op == "Div"))]
        )
        operands = [x, self.pick([self.g.constant, self.g.Abs])(np.asarray(value, np.float32))]
        if op != "Div":
            self.dice.shuffle(operands)
        return getattr(self.g, op)(*operands), [1] * (len(dims) - len(shape)) + shape

    def step_join(self, x, shape):
        other = self.pick([name for name, dims in self.values if dims == shape])
        return getattr(self.g, self.pick(["Add", "Sub", "Max"]))(x, other), shape

    def step_transpose(self, x, shape):
        perm = self.dice.sample(range(len(shape)), len(shape))
        return self.g.Transpose(x, perm=perm), [shape[axis] for axis in perm]

    def step_reshape(self, x, shape):
        new, axis = list(shape), self.axis(shape, fixed=True)
        if axis is None or self.dice.random() < 0.3:
            self.dice.shuffle(new)
        elif axis and isinstance(shape[axis - 1], int):
            new[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        elif shape[axis] % 2 == 0:
            new[axis : axis + 1] = [2, shape[axis] // 2]
        target = list(new)
        if self.dice.random() < 0.5:
            target[self.axis(new)] = -1
        target = [
            0 if shape[at : at + 1] == [n] and self.dice.random() < 0.5 else n for at, n in enumerate(target)
        ]
        return self.g.Reshape(x, self.sizes(x, target)), new

    def step_unsqueeze(self, x, shape):
        axis = self.dice.randint(0, len(shape))
        new = [*shape[:axis], 1, *shape[axis:]]
        return self.g.on_axes("Unsqueeze", x, [self.spelled(axis, new)]), new

    def step_squeeze(self, x, shape):
        if 1 in shape:
            axis = self.pick([axis for axis, size in enumerate(shape) if size == 1])
            return self.g.on_axes("Squeeze", x, [self.spelled(axis, shape)]), shape[:axis] + shape[axis + 1 :]

    def step_expand(self, x, shape):
        new = [self.pick([1, 2, "batch"]) if size == 1 else size for size in shape]
        return self.g.Expand(x, self.sizes(x, new)), new

    def step_slice(self, x, shape):
        axis = self.axis(shape)
        start, end, step = self.pick([(0, END, 1), (-1, -END, -1)])
        size = shape[axis]
        if isinstance(size, int):
            start, end, step = (
                self.pick([0, 1, -2, -1]),
                self.pick([END, -1, 3, size, -END]),
                self.pick([1, 1, 2, -1]),
            )
            size = 0 if step < 0 and (end == END or start < -size) else len(range(size)[start:end:step])
        if size:
            steps = [[step]] if step != 1 or self.pick([0, 1]) else []
            sliced = self.g.Slice(x, [start], [end], [self.spelled(axis, shape)], *steps)
            return sliced, [*shape[:axis], size, *shape[axis + 1 :]]

    def step_concat(self, x, shape):
        if (axis := self.axis(shape, fixed=True)) is not None:
            rest = shape[:axis] + shape[axis + 1 :]
            fitting = [
                (y, s) for y, s in self.values if s[:axis] + s[axis + 1 :] == rest and len(s) == len(shape)
            ]
            fitting = [(y, s) for y, s in fitting if isinstance(s[axis], int)]
            parts = [(x, shape), *self.dice.choices(fitting, k=self.pick([0, 1, 2]))]
            self.dice.shuffle(parts)
            joined = self.g.Concat(*(y for y, _ in parts), axis=self.spelled(axis, shape))
            return joined, [*shape[:axis], sum(s[axis] for _, s in parts), *shape[axis + 1 :]]

    def step_gathers(self, x, shape):
        if (axis := self.axis(shape, fixed=True)) is not None:
            x, size, is_scalar = self.g.Neg(x), shape[axis], self.pick([True, False])
            indices = [self.dice.randrange(-size, size) for _ in range(3)]
            parts = [self.g.Gather(x, index if is_scalar else [index], axis=axis) for index in indices]
            return self.g.Sub(parts[0], self.g.Max(*parts[1:])), shape[:axis] + [1] * (not is_scalar) + shape[
                axis + 1 :
            ]

    def step_casts(self, x, shape):
        middle = self.pick([TensorProto.DOUBLE, TensorProto.FLOAT])
        return self.g.Cast(self.g.Cast(x, to=middle), to=TensorProto.FLOAT), shape

    def step_reduce(self, x, shape):
        axis, op = self.axis(shape), self.pick(["ReduceMean", "ReduceSum", "ReduceMax"])
        reduced = self.g.on_axes(op, x, [self.spelled(axis, shape)], keepdims=0)
        rest, back = shape[:axis] + shape[axis + 1 :], self.pick([axis, axis, 0])
        return self.g.on_axes("Unsqueeze", reduced, [back]), [*rest[:back], 1, *rest[back:]]

    def step_softmax(self, x, shape):
        return self.g.Softmax(x, axis=self.spelled(self.axis(shape), shape)), shape

    def step_linear(self, x, shape):
        if isinstance(shape[-1], int):
            g, width = self.g, self.pick([4, 6])
            weights = [
                g.weight(shape[-1], width),
                g.Transpose(g.weight(width, shape[-1])),
                g.weight(shape[-1], width),
            ]
            products = [g.MatMul(x, weight) for weight in weights[: self.pick([1, 2, 3])]]
            return g.Add(g.Sum(*products), g.weight(width)), [*shape[:-1], width]

    def step_conv(self, x, shape):
        if len(shape) in (3, 4) and all(isinstance(size, int) for size in shape[1:]):
            g, rank, group = self.g, len(shape) - 2, self.pick([1, 2]) if shape[1] % 2 == 0 else 1
            pads, bias = [self.pick([0, 1, 2]) for _ in range(2 * rank)], [g.weight(4)] * self.pick([0, 1])
            if self.dice.random() < 0.25:
                y = g.ConvTranspose(x, g.weight(shape[1], 4 // group, *[2] * rank), *bias, group=group)
                return y, [shape[0], 4, *(size + 1 for size in shape[2:])]
            space = [size + pads[axis] + pads[rank + axis] - 1 for axis, size in enumerate(shape[2:])]
            if min(space) > 0:
                weights = [g.weight(4, shape[1] // group, *[2] * rank) for _ in range(self.pick([1, 1, 3]))]
                return g.Sum(*(g.Conv(x, w, *bias, pads=pads, group=group) for w in weights)), [
                    shape[0],
                    4,
                    *space,
                ]

    def step_pad(self, x, shape):
        if len(shape) > 2 and all(isinstance(size, int) and size > 2 for size in shape[2:]):
            before, after = ([0, 0] + [self.pick([0, 1, 2]) for _ in shape[2:]] for _ in range(2))
            mode, fill = self.pick([("constant", []), ("constant", [1.0]), ("reflect", []), ("edge", [])])
            new = shape[:2] + [
                size + before[axis] + after[axis] for axis, size in enumerate(shape) if axis > 1
            ]
            padded = self.g.Pad(x, before + after, *fill, mode=mode)
            return self.step_conv(padded, new) or (padded, new)

    def step_batch_norm(self, x, shape):
        if len(shape) > 1 and (axis := self.axis(shape, fixed=True)) is not None and self.pick([0, 1]):
            perm = [other for other in range(len(shape)) if other != axis]
            perm.insert(1, axis)
            normed = self.g.batch_norm(self.g.Transpose(x, perm=perm), shape[axis])
            return self.g.Transpose(normed, perm=np.argsort(perm).tolist()), shape
        if len(shape) > 1 and isinstance(shape[1], int):
            return self.g.batch_norm(x, shape[1]), shape

    def step_norm(self, x, shape):
        g, axes = self.g, self.pick([[-1], [-1], [0], [-2, -1][-len(shape) :]])
        centred = self.pick([x, g.Sub(x, g.on_axes("ReduceMean", x, self.pick([axes, axes, [-1]])))])
        squares = g.Pow(centred, 2.0) if self.pick([0, 1]) else g.Mul(centred, centred)
        root = g.Sqrt(g.Add(g.on_axes("ReduceMean", squares, axes), 0.5))
        return g.Div(centred, root) if self.pick([0, 1]) else g.Mul(g.Reciprocal(root), centred), shape

    def step_gate(self, x, shape):
        g, half = self.g, self.pick([0.5, 0.5, 0.6])
        gates = [
            lambda: g.Mul(g.Add(g.Erf(g.Div(x, self.pick([2**0.5, 1.5]))), 1.0), half),
            lambda: g.HardSigmoid(x, alpha=self.pick([1 / 6, 0.2])),
            lambda: g.Tanh(g.Softplus(x)),
            lambda: g.Sigmoid(x),
        ]
        return g.Mul(x, self.pick(gates)()), shape

    def step_branch(self, x, shape):
        branches = [Builder(self.g.opset, prefix=f"body{len(self.g.nodes)}_") for _ in range(2)]
        bodies = [b.graph(b.Add(b.on_axes("ReduceMean", x, [0]), b.Mul(x, b.weight()))) for b in branches]
        source, dims = self.values[0]
        condition = self.g.Greater(self.g.Gather(self.g.Shape(source), self.axis(dims)), 2)
        return self.g.If(condition, then_branch=bodies[0], else_branch=bodies[1]), shape


@pytest.mark.parametrize("seed", range(N_GRAPHS))
def test_a_random_graph_keeps_its_outputs(tmp_path, seed):
    model = Grower(seed).model()
    tune(tmp_path, model, "--opt-level", "1", tolerance=1e-6)
    tune(tmp_path, model, "--opt-level", str(seed % 4), "--target", ["cpu", "ascend"][seed // 4 % 2])
    tune(tmp_path, model, "--opt-level", "4", "--target", "ascend")
    tuned = tune(tmp_path, model, "--opt-level", "4", "--opset", "24")
    assert tuned.report["nodes_after"] == len([op for op in tuned.ops if op != "Constant"])


class SizeGrower:
    """A few steps that compute sizes or depend on them, on inputs whose axes share names.

    One node that refuses a size hides the faults of all the others, so these graphs are small.
    Each `step_` gives a new value, which is kept if the graph still runs at the usual sizes.
    """

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.pick = self.dice.choice
        self.g = Builder(self.pick([13, 14, 18, 23]), seed)
        self.shape = self.pick([["batch", "length"], ["batch", "length", 4], ["length", "length", 2]])
        self.shape = self.pick([self.shape, self.shape, ["batch", 2, "length", 4]])
        self.ranks = {self.g.input(*self.shape): len(self.shape) for _ in range(2)}
        self.first_inputs = list(self.ranks)
        self.reported = []

    def model(self):
        g = self.g
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        x = self.first_inputs[0]
        for _ in range(self.pick([2, 3, 5, 8])):
            n_nodes = len(g.nodes)
            grown = self.pick(steps)(x)
            try:
                model = g.model(grown, *self.reported)
                rank = run(model.SerializeToString(), SIZES[1])[0].ndim
            except REFUSALS:
                del g.nodes[n_nodes:]
                continue
            if rank:
                x = grown
                self.ranks[x] = rank
            self.reported += self.pick([[], [g.Neg(self.size())], [g.Neg(g.Shape(x))]])
        return g.model(g.Neg(x), *self.reported, *(self.result_of(self.number()) for _ in range(2)))

    def size(self, x=None, axis=None):
        """As a list of one."""
        x = x or self.pick(list(self.ranks))
        return self.g.Gather(self.g.Shape(x), [self.dice.randrange(self.ranks[x]) if axis is None else axis])

    def number(self):
        """Arithmetic on sizes, in a type that it may overflow."""
        g = self.g
        dtype = self.pick([np.int64, np.int64, np.int32, np.int32, np.uint32])
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        value = g.Cast(self.size(), to=to)
        for _ in range(self.pick([1, 1, 2, 3])):
            constant = dtype([self.pick([2, 3, 6, np.iinfo(dtype).max // 3, np.iinfo(dtype).max - 2])])
            other = self.pick([constant, g.Cast(self.size(), to=to)])
            match self.dice.randrange(5):
                case 0:
                    value = getattr(g, self.pick(["Div", "Mod"]))(g.Mul(value, constant), constant)
                case 1:
                    value = getattr(g, self.pick(["Div", "Mod"]))(value, constant)
                case 2:
                    middle = self.pick(["INT8", "UINT8", "UINT32", "INT32", "BOOL", "FLOAT16", "DOUBLE"])
                    shifted = g.Sub(value, dtype([4])) if "INT" in middle else g.Cast(self.size(), to=to)
                    value = g.Cast(g.Cast(shifted, to=getattr(TensorProto, middle)), to=to)
                case _:
                    value = getattr(g, self.pick(["Add", "Sub", "Sub", "Mul", "Min", "Max"]))(value, other)
        return g.Cast(value, to=TensorProto.INT64)

    def result_of(self, number):
        op = self.pick(["Sub", "Equal", "Less", "GreaterOrEqual", "Max"])
        result = getattr(self.g, op)(number, self.pick([[0], self.size()]))
        return self.g.Neg(self.g.Cast(result, to=TensorProto.INT64))

    def step_broadcast(self, x):
        return self.g.Add(x, self.pick(list(self.ranks)))

    def step_expand(self, x):
        return self.g.Expand(x, self.g.Shape(self.pick(list(self.ranks))))

    def step_transpose(self, x):
        return self.g.Transpose(x, perm=self.dice.sample(range(self.ranks[x]), self.ranks[x]))

    def step_flatten(self, x):
        wider = self.g.on_axes("Unsqueeze", x, [self.dice.randint(0, self.ranks[x])])
        return self.g.Flatten(wider, axis=self.dice.randint(1, self.ranks[x]))

    def step_reshape(self, x):
        g = self.g
        source = self.pick([x, x, *self.first_inputs])
        target = [self.size(source, axis) for axis in range(self.ranks[source])]
        at = self.dice.randrange(len(target))
        match self.dice.randrange(4):
            case 0:
                self.dice.shuffle(target)
            case 1 if at:
                target[at - 1 : at + 1] = [g.Mul(*target[at - 1 : at + 1])]
            case 2:
                target.insert(at, [1])
        if self.dice.random() < 0.4:
            target[self.dice.randrange(len(target))] = [-1]
        allows_zero = {"allowzero": 1} if g.opset >= 14 and self.dice.random() < 0.4 else {}
        return g.Reshape(x, g.Concat(*target, axis=0), **allows_zero)

    def step_slice(self, x):
        end = self.pick([self.size(), self.g.Add(self.size(), [self.pick([1, END - 2])]), [2]])
        return self.g.Slice(x, [0], end, [self.dice.randrange(self.ranks[x])])

    def step_cache(self, x):
        """Only the shape is used, as onnxruntime leaves garbage for an empty part that does not fit."""
        g = self.g
        parts = self.dice.sample([x, self.pick(list(self.ranks))], 2)
        joined = g.Concat(*parts, axis=self.dice.randrange(self.ranks[x]))
        return g.ConstantOfShape(g.Shape(joined))

    def step_product(self, x):
        other = self.pick(list(self.ranks))
        axes = list(range(self.ranks[other]))
        return self.g.MatMul(x, self.g.Transpose(other, perm=axes[:-2] + axes[-2:][::-1]))

    def step_attention(self, x):
        g = self.g
        keys, values = (self.pick([x, *self.first_inputs]) for _ in range(2))
        scores = g.Mul(g.MatMul(x, g.Transpose(keys, perm=[0, 1, 3, 2])), 0.5)
        if self.dice.random() < 0.5:
            scores = g.Add(scores, g.input("batch", 1, self.pick([1, "length"]), "length"))
        return g.MatMul(g.Softmax(scores, axis=3), values)


@pytest.mark.parametrize("seed", range(2 * N_GRAPHS))
def test_a_random_graph_keeps_its_outputs_at_every_size_that_it_accepts(tmp_path, seed):
    grower = SizeGrower(seed)
    model = grower.model()

    def many_sizes(session):
        yield from odd_sizes(session)
        for _ in range(60):
            choices = grower.dice.sample([0, 1, 2, 4, 5], 2)
            yield SIZES[0] | {axis: grower.pick(choices) for axis in dynamic_axes(session)}

    for arguments in [[], ["--opt-level", "4", "--opset", "23"]]:
        tune(tmp_path, model, *arguments, more_sizes=many_sizes)


def spoil(graph, dice):
    """Makes one change that leaves a readable file, and most likely a model that means nothing."""
    node, tensor = dice.choice(graph.node), dice.choice(graph.initializer)
    extremes = dice.choices(EXTREMES, k=dice.choice([0, 1, 1, 2, 4]))
    earlier = [name for other in graph.node[: list(graph.node).index(node)] for name in other.output]
    match dice.randrange(9):
        case 0:
            node.op_type = dice.choice(OPERATORS)
        case 1 if node.input:
            node.input[dice.randrange(len(node.input))] = dice.choice(["", tensor.name, *earlier[-3:]])
        case 2:
            node.input[:] = dice.choice([node.input[:-1], [*node.input, tensor.name], node.input[::-1]])
        case 3 | 4:
            name = dice.choice([attribute.name for attribute in node.attribute] * 8 + ATTRIBUTES)
            node.attribute.insert(0, AttributeProto(name=name, i=dice.choice(EXTREMES), ints=extremes))
        case 5:
            values = np.int64(dice.choice([extremes, dice.choice(EXTREMES)]))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        case 6:
            tensor.dims[:] = dice.choice(
                [tensor.dims[::-1], [1, *tensor.dims], [0, *tensor.dims], [2**30, 0]]
            )
            tensor.raw_data = tensor.raw_data * (0 not in tensor.dims)
        case 7:
            dice.choice(dice.choice(graph.input).type.tensor_type.shape.dim).dim_value = dice.choice(EXTREMES)
        case 8:
            node.output.insert(dice.choice([0, 1]), dice.choice(["", f"spare{dice.random()}"]))


def survives(folder, model, *arguments):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    arguments = [
        BINARY,
        "onnx",
        "model.onnx",
        "--opt-level",
        "4",
        "-o",
        "out.onnx",
        "--format",
        "html",
        *arguments,
    ]
    bounded = ["bash", "-c", 'ulimit -v 2000000 && "$@"', "-", *arguments]
    done = subprocess.run(bounded, cwd=folder, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode in (0, 2), done.stderr
    return done


@pytest.mark.parametrize("seed", range(N_GRAPHS // 4))
def test_a_graph_that_means_nothing_does_not_crash(tmp_path, seed):
    grower = Grower(seed)
    model = grower.model()
    for turn in range(8):
        for _ in range(3):
            spoil(model.graph, grower.dice)
        ways = [["--target", "cpu"], ["--target", "ascend"], ["--select", BY_NAME], ["--opset", "24"]]
        survives(tmp_path, model, *ways[turn % 4])


@pytest.mark.parametrize(
    "grow",
    [
        lambda g, x: g.Concat(x, x, axis=0),
        lambda g, x: g.Gather(x, x),
        lambda g, x: g.Odd(g.ConstantOfShape([2**17 - len(g.nodes)], value=ZERO), x),
    ],
)
def test_a_small_file_cannot_fold_into_a_huge_one(tmp_path, grow):
    g = Builder()
    x = g.constant([[0]])
    for _ in range(200):
        x = grow(g, x)
    model = helper.make_model(g.graph(x), opset_imports=[helper.make_opsetid("", 13)])
    assert survives(tmp_path, model, "--target", "cpu").returncode == 0
    assert (tmp_path / "out.onnx").stat().st_size < 70 << 20
