//! Prints the body of one kernel.
//!
//! A row may be wider than a tile. So each reduction is a pass over the row's blocks, and a last
//! pass stores the results. Every pass loads and computes again what it needs. If the row fits one
//! block, Triton's compiler removes the loops, and then the repeated work.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use hotfuse_ops::formula::Primitive;
use itertools::Itertools;

use super::variables::{Variables, kind_of, plain};
use crate::graph::{Graph, Node, NodeId, Part, Precision, Reducer};
use crate::lift::Program;
use crate::python::{Expression, INDENT, Level, Names, wrapped};

/// A longer expression gets a variable.
const MAX_INLINE_LENGTH: usize = 36;

const JOBS: &str = "\
for job in range(tl.program_id(0), n_jobs, tl.num_programs(0)):
    group = job // n_spans
    outer, middle = group // n_middle, group % n_middle
    first = job % n_spans * span
    last = tl.minimum(first + span, n_inner)
    for row in range(first, last, ROWS):
        rows = row + tl.arange(0, ROWS)[:, None]
        row_mask = rows < last";

#[derive(Clone, Copy)]
pub(super) enum Store {
    Result(Part, NodeId),
    /// The gradient of the operand at this position.
    Gradient(usize, Part, NodeId),
}

impl Store {
    pub(super) fn node(&self) -> NodeId {
        match *self {
            Self::Result(_, node) | Self::Gradient(_, _, node) => node,
        }
    }

    pub(super) fn operand(&self) -> Option<usize> {
        match *self {
            Self::Result(..) => None,
            Self::Gradient(position, ..) => Some(position),
        }
    }
}

pub(super) struct Body<'a> {
    program: &'a Program,
    graph: &'a Graph,
    variables: &'a Variables,
    reduces: bool,
    lines: Vec<String>,
    depth: usize,
    n_uses: HashMap<NodeId, usize>,
    taken: Names,
    /// A node has the same variable in every pass.
    names: HashMap<NodeId, String>,
    /// The nodes whose variables are set at the current line.
    defined: HashSet<NodeId>,
}

impl<'a> Body<'a> {
    pub(super) fn write(
        program: &'a Program,
        variables: &'a Variables,
        stores: &[Store],
        reduces: bool,
    ) -> String {
        if stores.is_empty() {
            return format!("{INDENT}pass");
        }
        let graph = &program.graph;
        let stored = stores.iter().map(Store::node).collect_vec();
        let nodes = graph.ancestry(&stored, |_| true);
        let operands = nodes.iter().flat_map(|&id| graph.node(id).operands());
        let mut body = Self {
            program,
            graph,
            variables,
            reduces,
            lines: Vec::new(),
            depth: 1,
            n_uses: operands
                .chain(&stored)
                .copied()
                .counts()
                .into_iter()
                .collect(),
            taken: variables.taken(),
            names: HashMap::default(),
            defined: HashSet::default(),
        };
        body.open_tiles(&nodes, stores);
        for reductions in passes(graph, &nodes) {
            body.reduce(&reductions);
        }
        body.store(stores);
        body.lines.join("\n")
    }

    fn line(&mut self, text: &str) {
        let indentation = INDENT.repeat(self.depth);
        self.lines
            .extend(text.lines().map(|line| format!("{indentation}{line}")));
    }

    fn call(&mut self, head: &str, arguments: &[&str]) {
        let arguments = arguments.iter().map(ToString::to_string).collect_vec();
        self.lines.push(wrapped(self.depth, head, &arguments, ""));
    }

    fn open_tiles(&mut self, nodes: &BTreeSet<NodeId>, stores: &[Store]) {
        self.line(JOBS);
        self.depth += 2;
        let is_backward = stores.iter().any(|store| store.operand().is_some());
        let loaded = nodes.iter().filter_map(|&id| match *self.graph.node(id) {
            Node::Load(position, _) => Some(self.variables.operands[position].as_str()),
            _ => None,
        });
        let first = if is_backward { "grad" } else { "out" };
        for name in std::iter::once(first).chain(loaded).unique().collect_vec() {
            let strides = format!("{name}_outer, {name}_middle, {name}_inner");
            let arguments = [&strides, "outer, middle, rows", &kind_of(name)];
            self.call(&format!("{name}_rows = _offsets"), &arguments);
        }
        if is_backward {
            self.line("places = group * n_inner + rows");
        }
    }

    /// Sets what `roots` need that is the same for all the blocks of a row.
    fn define_row_values(&mut self, roots: &[NodeId]) {
        let graph = self.graph;
        for id in graph.ancestry(roots, |id| graph.is_wide(id)) {
            let is_given = matches!(
                graph.node(id),
                Node::Number(_) | Node::Setting(_) | Node::Width
            );
            if !graph.is_wide(id) && !is_given && !self.defined.contains(&id) {
                let value = self.computed(id);
                self.define(id, &value);
            }
        }
    }

    /// Starts a pass, and loads the tiles that `roots` need.
    fn open_blocks(&mut self, roots: &[NodeId]) {
        if self.reduces {
            self.line("for block in range(N_BLOCKS):");
            self.depth += 1;
            self.line("cols = block * BLOCK + tl.arange(0, BLOCK)[None, :]");
        } else {
            self.line("for start in range(0, width, BLOCK):");
            self.depth += 1;
            self.line("cols = start + tl.arange(0, BLOCK)[None, :]");
        }
        self.line("col_mask = cols < width");
        let graph = self.graph;
        for id in graph.ancestry(roots, |id| graph.is_wide(id)) {
            match *graph.node(id) {
                Node::Load(position, part) => {
                    self.load(id, &self.variables.operands[position], part);
                }
                Node::Gradient(part) => self.load(id, "grad", part),
                _ => {}
            }
        }
    }

    fn close_blocks(&mut self) {
        self.depth -= 1;
        self.defined.retain(|&id| !self.graph.is_wide(id));
    }

    fn reduce(&mut self, reductions: &[(NodeId, Reducer, NodeId)]) {
        self.lines.push(String::new());
        let inputs = reductions.iter().map(|&(.., input)| input).collect_vec();
        self.define_row_values(&inputs);
        for &(id, reducer, _) in reductions {
            let initial = match reducer {
                Reducer::Sum => "tl.zeros([ROWS, 1], tl.float32)",
                Reducer::Max => r#"tl.full([ROWS, 1], float("-inf"), tl.float32)"#,
            };
            self.define(id, &Expression::atom(initial));
        }
        self.open_blocks(&inputs);
        for &(id, reducer, input) in reductions {
            let value = self.float(input);
            let name = self.name(id);
            self.line(&match reducer {
                Reducer::Sum => format!("{name} += _row_sum({value}, row_mask & col_mask)"),
                Reducer::Max => {
                    format!("{name} = _maximum({name}, _row_max({value}, row_mask & col_mask))")
                }
            });
        }
        self.close_blocks();
    }

    fn store(&mut self, stores: &[Store]) {
        if self.reduces {
            self.lines.push(String::new());
        }
        if let [Store::Result(_, node)] = *stores
            && !self.graph.is_wide(node)
        {
            let value = self.float(node).text;
            let place = "out_ptr + out_rows";
            return self.call("tl.store", &[place, &value, "mask=row_mask"]);
        }
        let stored = stores.iter().map(Store::node).collect_vec();
        self.define_row_values(&stored);
        self.open_blocks(&stored);
        let values = stores
            .iter()
            .map(|store| self.float(store.node()))
            .collect_vec();
        for (&store, value) in stores.iter().zip(values) {
            match store {
                Store::Result(part, _) => {
                    let place = format!("out_ptr + out_rows + {}", columns(part));
                    self.call(
                        "tl.store",
                        &[&place, &value.text, "mask=row_mask & col_mask"],
                    );
                }
                Store::Gradient(position, part, _) => self.store_gradient(position, part, &value),
            }
        }
    }

    fn store_gradient(&mut self, position: usize, part: Part, value: &Expression) {
        let name = &self.variables.operands[position];
        let is_halved = self.program.operands[position].is_halved;
        let arguments: [&str; _] = [
            &format!("grad_{name}_ptr"),
            &value.text,
            "job, places",
            columns(part),
            if is_halved { "2 * width" } else { "width" },
            "row_mask, col_mask",
            &kind_of(name),
        ];
        self.call("_store_gradient", &arguments);
    }

    fn name(&mut self, id: NodeId) -> String {
        if let Some(name) = self.names.get(&id) {
            return name.clone();
        }
        let node = self.graph.node(id);
        let name = match self.graph.names.get(&id) {
            Some(reserved) if node.operands().is_empty() => reserved.clone(),
            Some(suggested) => self.taken.take(&plain(suggested)),
            None => self.taken.take(noun(node)),
        };
        self.names.insert(id, name.clone());
        name
    }

    fn define(&mut self, id: NodeId, value: &Expression) -> Expression {
        let name = self.name(id);
        self.line(&format!("{name} = {value}"));
        self.defined.insert(id);
        Expression::atom(name)
    }

    fn is_boolean(&self, id: NodeId) -> bool {
        matches!(self.graph.node(id), Node::Apply(primitive, _) if primitive.is_comparison())
    }

    fn float(&mut self, id: NodeId) -> Expression {
        let value = self.value(id);
        if self.is_boolean(id) {
            return Expression::call("tl.where", [&value.text, "1.0", "0.0"]);
        }
        value
    }

    fn condition(&mut self, id: NodeId) -> Expression {
        let value = self.value(id);
        if self.is_boolean(id) {
            return value;
        }
        Expression::binary(&value, "!=", Level::Comparison, &Expression::atom("0"))
    }

    fn value(&mut self, id: NodeId) -> Expression {
        if self.defined.contains(&id) {
            return Expression::atom(self.name(id));
        }
        match *self.graph.node(id) {
            Node::Number(_) | Node::Setting(_) | Node::Width => self.computed(id),
            _ => {
                let value = self.computed(id);
                let needs_variable = self.graph.names.contains_key(&id)
                    || self.n_uses.get(&id).is_some_and(|&n_uses| n_uses > 1)
                    || value.text.len() > MAX_INLINE_LENGTH;
                if needs_variable {
                    self.define(id, &value)
                } else {
                    value
                }
            }
        }
    }

    fn load(&mut self, id: NodeId, tensor: &str, part: Part) {
        let name = self.name(id);
        let arguments = [
            &format!("{tensor}_ptr, {tensor}_rows"),
            columns(part),
            "row_mask, col_mask",
            &kind_of(tensor),
        ];
        self.call(&format!("{name} = _load"), &arguments);
        self.defined.insert(id);
    }

    /// The expression that computes a node which is no tile of a tensor and no reduction.
    fn computed(&mut self, id: NodeId) -> Expression {
        let settings = &self.variables.settings;
        match *self.graph.node(id) {
            Node::Number(bits) => Expression::float(within_float32(f64::from_bits(bits))),
            Node::Setting(position) => Expression::atom(&settings[position]),
            Node::Width => Expression::atom("width"),
            Node::RowGradient => {
                Expression::atom("tl.load(grad_ptr + grad_rows, mask=row_mask).to(tl.float32)")
            }
            Node::Apply(primitive, ref operands) => self.primitive(primitive, operands),
            Node::Rounded(input, precision) => {
                let dtype = match precision {
                    Precision::Float16 => "tl.float16",
                    Precision::BFloat16 => "tl.bfloat16",
                    Precision::Setting(position) => &settings[position],
                };
                let input = self.float(input).as_base();
                Expression::atom(format!("{input}.to({dtype}).to(tl.float32)"))
            }
            Node::Detached(input) | Node::Twin(input) => self.float(input),
            Node::Activation(input, position) => Expression::call(
                "_activation",
                [&self.float(input).text, &settings[position]],
            ),
            Node::Slope(input, position) => {
                Expression::call("_slope", [&self.float(input).text, &settings[position]])
            }
            Node::Load(..) | Node::Gradient(_) | Node::Reduce(..) => {
                Expression::atom(self.name(id))
            }
        }
    }

    fn primitive(&mut self, primitive: Primitive, operands: &[NodeId]) -> Expression {
        let mut values = Vec::new();
        for (position, &operand) in operands.iter().enumerate() {
            values.push(match (primitive, position) {
                (Primitive::Where, 0) => self.condition(operand),
                _ => self.float(operand),
            });
        }
        let binary = |sign, level| Expression::binary(&values[0], sign, level, &values[1]);
        let call = |function| Expression::call(function, &values);
        match primitive {
            Primitive::Add => binary("+", Level::Sum),
            Primitive::Sub => binary("-", Level::Sum),
            Primitive::Mul => binary("*", Level::Product),
            Primitive::Div => binary("/", Level::Product),
            Primitive::Equal => binary("==", Level::Comparison),
            Primitive::Less => binary("<", Level::Comparison),
            Primitive::LessEqual => binary("<=", Level::Comparison),
            Primitive::Neg => values[0].negated(),
            Primitive::Abs => call("tl.abs"),
            Primitive::Cos => call("tl.cos"),
            Primitive::Erf => call("tl.erf"),
            Primitive::Exp => call("tl.exp"),
            Primitive::Log => call("tl.log"),
            Primitive::Rsqrt => call("tl.rsqrt"),
            Primitive::Sigmoid => call("tl.sigmoid"),
            Primitive::Sin => call("tl.sin"),
            Primitive::Sqrt => call("tl.sqrt"),
            Primitive::Where => call("tl.where"),
            Primitive::Expm1 => call("_expm1"),
            Primitive::Log1p => call("_log1p"),
            Primitive::Maximum => call("_maximum"),
            Primitive::Minimum => call("_minimum"),
            Primitive::Pow => call("_pow"),
            Primitive::Tanh => call("_tanh"),
        }
    }
}

/// The reductions among `nodes`, each with its kind and its input. Those of one pass need only the
/// results of earlier passes.
fn passes(graph: &Graph, nodes: &BTreeSet<NodeId>) -> Vec<Vec<(NodeId, Reducer, NodeId)>> {
    let mut n_passes: HashMap<NodeId, usize> = HashMap::default();
    let mut passes: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for &id in nodes {
        let operands = graph.node(id).operands().iter();
        let mut needed = operands.map(|operand| n_passes[operand]).max().unwrap_or(0);
        if let Node::Reduce(reducer, input) = *graph.node(id) {
            passes.entry(needed).or_default().push((id, reducer, input));
            needed += 1;
        }
        n_passes.insert(id, needed);
    }
    passes.into_values().collect()
}

fn columns(part: Part) -> &'static str {
    match part {
        Part::Whole | Part::Low => "cols",
        Part::High => "width + cols",
    }
}

/// Triton would compute in float64 with a literal that float32 cannot hold.
fn within_float32(number: f64) -> f64 {
    match number as f32 {
        narrowed if narrowed.is_normal() => number,
        narrowed if narrowed.is_subnormal() => 0.0,
        narrowed => f64::from(narrowed),
    }
}

/// A name for a node that has no variable in the user's code.
fn noun(node: &Node) -> &'static str {
    match node {
        Node::Apply(Primitive::Add, _) => "summed",
        Node::Apply(Primitive::Sub, _) => "difference",
        Node::Apply(Primitive::Mul, _) => "product",
        Node::Apply(Primitive::Div, _) => "quotient",
        Node::Apply(Primitive::Neg, _) => "negated",
        Node::Apply(Primitive::Abs, _) => "size",
        Node::Apply(Primitive::Sin, _) => "sine",
        Node::Apply(Primitive::Cos, _) => "cosine",
        Node::Apply(Primitive::Exp | Primitive::Expm1, _) => "exponential",
        Node::Apply(Primitive::Log | Primitive::Log1p, _) => "logarithm",
        Node::Apply(Primitive::Sqrt, _) => "root",
        Node::Apply(Primitive::Rsqrt, _) => "inverse_root",
        Node::Apply(Primitive::Pow, _) => "power",
        Node::Apply(Primitive::Sigmoid, _) => "sigmoid",
        Node::Apply(Primitive::Tanh, _) => "tanh",
        Node::Apply(Primitive::Erf, _) => "erf",
        Node::Apply(Primitive::Maximum | Primitive::Minimum, _) => "clamped",
        Node::Apply(Primitive::Where, _) => "chosen",
        Node::Apply(Primitive::Equal, _) => "is_equal",
        Node::Apply(Primitive::Less | Primitive::LessEqual, _) => "is_below",
        Node::Reduce(Reducer::Sum, _) => "total",
        Node::Reduce(Reducer::Max, _) => "greatest",
        Node::Rounded(..) => "rounded",
        Node::Activation(..) => "activated",
        Node::Slope(..) => "slope",
        _ => "value",
    }
}
