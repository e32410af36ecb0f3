//! Splits one expression into the part that can move into a region, and the inputs of that part.

use foldhash::{HashMap, HashSet};
use hotfuse_ops::Fusion;
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind};

use super::nodes::{Role, is_activation_name, role};
use super::{Input, InputKind, Node, Operation, Spelling};
use crate::flow::{InlinedCall, Inlinee, Kind, Op, ValueId};
use crate::function::FunctionFacts;

/// The top of an expression, as far down as it can move.
#[derive(Default)]
pub(super) struct Piece<'a> {
    pub(super) nodes: Vec<Node>,
    /// Everything that the nodes read, including variables that the region may turn out to assign.
    pub(super) inputs: Vec<Input>,
    /// The inputs that are computed, in which other regions may lie.
    pub(super) computed: Vec<&'a Expr>,
}

pub(super) struct Splitter<'a, 'f> {
    facts: &'f FunctionFacts<'a>,
    /// The inlined calls, by their range and their result.
    inlined: HashMap<(TextRange, ValueId), &'a InlinedCall>,
    /// The submodules whose calls are inlined.
    submodules: HashSet<ValueId>,
}

/// The top operation of an expression that can move.
#[derive(Default)]
struct Top<'a> {
    nodes: Vec<Node>,
    /// The layer or the method that is called, if the region must take it as an input.
    callee: Option<(&'a Expr, InputKind)>,
    operands: Vec<&'a Expr>,
}

impl Piece<'_> {
    pub(super) fn has_kernel(&self) -> bool {
        self.nodes.iter().any(|node| node.operation.is_kernel())
    }
}

impl<'a, 'f> Splitter<'a, 'f> {
    pub(super) fn new(facts: &'f FunctionFacts<'a>) -> Self {
        let calls = facts.flow.inlined_calls.iter();
        let submodules = calls.clone().filter_map(|call| match call.inlinee {
            Inlinee::Submodule { layer, .. } => Some(layer),
            _ => None,
        });
        let inlined = calls.map(|call| ((call.range, call.result), call));
        Self {
            facts,
            inlined: inlined.collect(),
            submodules: submodules.collect(),
        }
    }

    /// `None` if not even the top of `expr` can move. A name or a path is a piece with one input.
    pub(super) fn split(&self, expr: &'a Expr) -> Option<Piece<'a>> {
        if expr.dotted_path().is_none() {
            self.top(expr)?;
        }
        let mut piece = Piece::default();
        self.add(expr, &mut piece)?;
        Some(piece)
    }

    /// Whether the last operation of `expr` is a kernel or a cast that can move.
    pub(super) fn ends_in_computation(&self, expr: &'a Expr) -> bool {
        let last = self.top(expr).and_then(|top| top.nodes.last().copied());
        last.is_some_and(|node| node.operation.is_kernel() || node.operation == Operation::Cast)
    }

    fn add(&self, expr: &'a Expr, piece: &mut Piece<'a>) -> Option<()> {
        let Some(top) = self.top(expr) else {
            let input = self.input(expr)?;
            if input.spelling == Spelling::Computed {
                piece.computed.push(expr);
            }
            piece.inputs.push(input);
            return Some(());
        };
        if let Some((callee, kind)) = top.callee {
            piece.inputs.push(Input {
                kind,
                ..self.input(callee)?
            });
        }
        for operand in top.operands {
            self.add(operand, piece)?;
        }
        piece.nodes.extend(top.nodes);
        Some(())
    }

    fn input(&self, expr: &Expr) -> Option<Input> {
        let facts = self.facts;
        let value = facts.value_of(expr).filter(|&id| !facts.is_self(id))?;
        let kind = match facts.kinds.of(value) {
            kind if kind.is_number() => InputKind::Scalar,
            kind if kind.is_tensor() || facts.is_torch_tensor(value) => InputKind::Tensor,
            _ => InputKind::Other,
        };
        let spelling = match expr.dotted_path().map(|path| path.len()) {
            Some(1) => Spelling::Variable,
            Some(_) => Spelling::Path,
            None => Spelling::Computed,
        };
        Some(Input {
            value,
            kind,
            range: expr.range,
            spelling,
        })
    }

    fn top(&self, expr: &'a Expr) -> Option<Top<'a>> {
        let facts = self.facts;
        let id = facts.value_of(expr)?;
        let operands = match &expr.kind {
            ExprKind::Name(_) | ExprKind::Attribute { .. } if self.is_constant(expr, id) => {
                return Some(Top::default());
            }
            ExprKind::Attribute { base, name } if is_query(name) && self.may_be_tensor(base) => {
                vec![&**base]
            }
            ExprKind::Call { callee, arguments } => {
                let arguments = arguments.iter().map(|argument| &argument.value).collect();
                return self.call(expr, id, callee, arguments);
            }
            ExprKind::Str(_) if facts.text(expr.range).contains('\n') => return None,
            ExprKind::Name(_) | ExprKind::Attribute { .. } => return None,
            ExprKind::Comprehension { .. } => return None,
            _ => operands(expr),
        };
        Some(Top {
            nodes: Vec::from_iter(node(id, role(facts, id)?)),
            callee: None,
            operands,
        })
    }

    fn call(
        &self,
        call: &Expr,
        id: ValueId,
        callee: &'a Expr,
        mut operands: Vec<&'a Expr>,
    ) -> Option<Top<'a>> {
        let facts = self.facts;
        if self.is_activation(id, callee, &operands) {
            return Some(Top {
                nodes: Vec::from_iter(node(id, Role::Node(Operation::Activation))),
                callee: Some((callee, InputKind::Activation)),
                operands,
            });
        }
        let nodes = match self.inlined.get(&(call.range, id)) {
            Some(inlined) if matches!(inlined.inlinee, Inlinee::Method(_)) => {
                return Some(Top {
                    nodes: self.nodes_of_helper(inlined, callee, &operands)?,
                    callee: Some((callee, InputKind::Method)),
                    operands,
                });
            }
            Some(inlined) => self.nodes_of_helper(inlined, callee, &operands)?,
            None if facts.flow.value(id).layer.is_some() => return None,
            None => Vec::from_iter(node(id, role(facts, id)?)),
        };
        if !self.starts_with_global(callee) || self.is_method(callee) {
            let ExprKind::Attribute { base, .. } = &callee.kind else {
                return None;
            };
            operands.insert(0, base);
        }
        Some(Top {
            nodes,
            callee: None,
            operands,
        })
    }

    /// The operators of a function or a method, if a region may call it as it is. A submodule may
    /// have hooks, and so stays outside.
    fn nodes_of_helper(
        &self,
        call: &InlinedCall,
        callee: &Expr,
        arguments: &[&Expr],
    ) -> Option<Vec<Node>> {
        let facts = self.facts;
        if matches!(call.inlinee, Inlinee::Submodule { .. }) || call.returns_its_input {
            return None;
        }
        let written = arguments.iter().copied().chain([callee]);
        let last_written = written.filter_map(|expr| facts.value_of(expr)).max()?;
        let mut nodes = Vec::new();
        for id in facts.flow.ids_between(last_written, call.result).skip(1) {
            if facts.is_from_helper(id) {
                if facts.flow.value(id).layer.is_some() || self.submodules.contains(&id) {
                    return None;
                }
                nodes.extend(node(id, role(facts, id)?));
            }
        }
        Some(nodes)
    }

    /// Whether `id` is the result of a layer of `self` that is an activation, by its class or else
    /// by its name.
    fn is_activation(&self, id: ValueId, callee: &Expr, arguments: &[&Expr]) -> bool {
        let facts = self.facts;
        let (ExprKind::Attribute { base, name }, [_]) = (&callee.kind, arguments) else {
            return false;
        };
        let is_pointwise = matches!(
            role(facts, id),
            Some(Role::Node(Operation::Operator(_, Fusion::Pointwise)))
        );
        let is_method = |class| facts.module.method(class, name).is_some();
        let is_layer = facts.value_of(base).is_some_and(|id| facts.is_self(id))
            && !facts.function().class.is_some_and(is_method);
        let is_opaque = matches!(facts.op(id), Op::Call { .. });
        let is_new = facts.value_of(callee).is_some_and(|layer| layer < id);
        match facts.flow.value(id).layer {
            _ if !is_layer || !is_new => false,
            Some(_) => is_pointwise,
            None => is_activation_name(name) && (is_opaque || is_pointwise),
        }
    }

    /// Whether a name or a dotted path means the same at the top level of the file, and never
    /// changes: `torch.float32`, `math.pi`, or a number that the file assigns once.
    fn is_constant(&self, expr: &Expr, id: ValueId) -> bool {
        let is_fixed = match self.facts.op(id) {
            Op::Int(_) | Op::Float(_) => true,
            Op::Imported(path) => matches!(path.split('.').next(), Some("torch" | "math")),
            _ => false,
        };
        is_fixed && self.starts_with_global(expr)
    }

    fn starts_with_global(&self, expr: &Expr) -> bool {
        let FunctionFacts { module, flow, .. } = *self.facts;
        expr.dotted_path().is_some_and(|path| {
            let owner = module.owner_of(flow.function, path[0]);
            owner.is_none() || module.is_global(flow.function, path[0])
        })
    }

    fn is_method(&self, callee: &Expr) -> bool {
        let value = self.facts.value_of(callee);
        value.is_some_and(|id| matches!(self.facts.op(id), Op::Attribute(..)))
    }

    fn may_be_tensor(&self, expr: &Expr) -> bool {
        let facts = self.facts;
        facts.value_of(expr).is_some_and(|id| {
            !facts.is_self(id) && matches!(facts.kinds.of(id), Kind::Tensor { .. })
        })
    }
}

fn node(value: ValueId, role: Role) -> Option<Node> {
    match role {
        Role::Node(operation) => Some(Node { value, operation }),
        Role::Bookkeeping => None,
    }
}

/// Whether this attribute of a tensor reads none of its elements.
pub(super) fn is_query(attribute: &str) -> bool {
    matches!(attribute, "shape" | "dtype" | "device" | "ndim")
}

/// The expressions directly inside `expr` that the function itself evaluates.
pub(super) fn operands(expr: &Expr) -> Vec<&Expr> {
    match &expr.kind {
        ExprKind::Attribute { base: only, .. }
        | ExprKind::Unary { operand: only, .. }
        | ExprKind::Starred(only) => vec![only],
        ExprKind::Call { callee, arguments } => {
            let arguments = arguments.iter().map(|argument| &argument.value);
            std::iter::once(&**callee).chain(arguments).collect()
        }
        ExprKind::Subscript { base, indices } => std::iter::once(&**base).chain(indices).collect(),
        ExprKind::Binary { left, right, .. } | ExprKind::Logical { left, right } => {
            vec![left, right]
        }
        ExprKind::Compare { first, rest } => {
            let rest = rest.iter().map(|(_, operand)| operand);
            std::iter::once(&**first).chain(rest).collect()
        }
        ExprKind::Conditional {
            test,
            then,
            otherwise,
        } => vec![test, then, otherwise],
        ExprKind::Slice(all) | ExprKind::Sequence(all) | ExprKind::Other(all) => {
            all.iter().collect()
        }
        _ => Vec::new(),
    }
}
