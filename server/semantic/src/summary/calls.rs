//! Turns calls into nodes. This module handles calls of torch and of Python's built-ins. Any other
//! call is resolved later, when the summaries are linked.

use hotfuse_ops::{TensorOperation, in_place_flag};
use hotfuse_syntax::Meaning;
use hotfuse_syntax::ast::{Argument, Expr, ExprKind};

use super::builder::Builder;
use super::tensor_api::is_whole_dtype;
use super::{Call, Hook, Node, NodeId, Slot};
use crate::link::Use;
use crate::mode::Mode;

/// A call whose arguments have been evaluated.
struct Arguments<'a> {
    written: &'a [Argument],
    nodes: Vec<NodeId>,
}

impl<'a> Arguments<'a> {
    fn node(&self, position: usize) -> NodeId {
        self.nodes.get(position).copied().unwrap_or(NodeId::UNKNOWN)
    }

    fn keyword(&self, wanted: &str) -> Option<(&'a Expr, NodeId)> {
        let position = self
            .written
            .iter()
            .position(|argument| argument.keyword.as_deref() == Some(wanted))?;
        Some((&self.written[position].value, self.nodes[position]))
    }

    /// Whether the flag at this position is given without its keyword, and may be true.
    fn has_flag_at(&self, position: usize) -> bool {
        let may_be_true = |argument: &Argument| {
            !matches!(argument.value.kind, ExprKind::Bool(false) | ExprKind::None)
        };
        self.written
            .get(position)
            .is_some_and(|argument| argument.keyword.is_none() && may_be_true(argument))
    }

    fn asks_in_place(&self) -> bool {
        let is_bare_true = |argument: &Argument| {
            argument.keyword.is_none() && matches!(argument.value.kind, ExprKind::Bool(true))
        };
        match self.keyword("inplace") {
            Some((flag, _)) => !matches!(flag.kind, ExprKind::Bool(false)),
            None => self.written.last().is_some_and(is_bare_true),
        }
    }
}

impl<'a> Builder<'a> {
    pub(super) fn call(&mut self, callee: &'a Expr, written: &'a [Argument]) -> NodeId {
        let path = self.imported_path(callee);
        let receiver = match &callee.kind {
            ExprKind::Attribute { base, .. } if path.is_none() => {
                Some((&**base, self.evaluate(base)))
            }
            _ => None,
        };
        let n_complex = self.n_complex;
        let arguments = Arguments {
            written,
            nodes: self.evaluate_all(written.iter().map(|argument| &argument.value)),
        };
        let name = callee.last_name().unwrap_or_default();
        self.note_modes(name, path.as_deref(), &arguments);
        if let Some((_, out)) = arguments.keyword("out") {
            self.note_use(Use::Write, out);
        }
        let understood = match (&path, receiver) {
            (Some(path), _) => {
                if path.starts_with("torch.nn.")
                    && !path.contains("functional")
                    && self.n_complex > n_complex
                {
                    self.note_mode(Mode::ComplexParameters);
                }
                self.library_call(path, &arguments)
            }
            (None, Some((place, receiver))) => self.method_call(place, receiver, name, &arguments),
            (None, None) if self.module.meaning(self.function, name) == Meaning::Builtin => {
                self.builtin_call(name, &arguments)
            }
            (None, None) => None,
        };
        understood.unwrap_or_else(|| {
            let callee = match receiver {
                Some((_, receiver)) => self.attribute(receiver, name),
                None => self.evaluate(callee),
            };
            self.open_call(callee, name, &arguments)
        })
    }

    /// Pushes a call that the source does not spell out, such as the call of a decorator or of a
    /// comprehension's function.
    pub(super) fn plain_call(&mut self, callee: NodeId, arguments: &[NodeId]) -> NodeId {
        let arguments = (0..)
            .map(Slot::Position)
            .zip(arguments.iter().copied())
            .collect();
        self.push(Node::Call(Box::new(Call {
            callee,
            name: None,
            arguments,
            asks_in_place: false,
            line: self.line,
        })))
    }

    fn open_call(&mut self, callee: NodeId, name: &str, arguments: &Arguments<'a>) -> NodeId {
        let mut slots = Vec::new();
        let mut is_spread = false;
        for (argument, position) in arguments.written.iter().zip(0..) {
            is_spread |= matches!(argument.value.kind, ExprKind::Starred(_));
            slots.push(match &argument.keyword {
                Some(keyword) => Slot::Keyword(self.name(keyword)),
                None if is_spread => Slot::Spread,
                None => Slot::Position(position),
            });
        }
        let call = Call {
            callee,
            name: Some(self.name(name)),
            arguments: slots
                .into_iter()
                .zip(arguments.nodes.iter().copied())
                .collect(),
            asks_in_place: arguments.asks_in_place(),
            line: self.line,
        };
        self.push(Node::Call(Box::new(call)))
    }

    fn note_modes(&mut self, name: &str, path: Option<&str>, arguments: &Arguments<'a>) {
        for Argument { keyword, value } in arguments.written {
            if let Some(keyword) = keyword {
                self.note_keyword(keyword, value);
            }
        }
        let function = &self.module.function(self.function).name;
        if name.starts_with("clip_grad_") && function.starts_with("clip_grad_by_") {
            self.note_mode(Mode::TrainerClipping);
        }
        if name == "partial" && arguments.keyword("inplace").is_some() && arguments.asks_in_place()
        {
            self.note_mode(Mode::HiddenWrites);
        }
        // `create_graph` is the third parameter of `Tensor.backward`, and the fifth of
        // `autograd.grad`. A flag that comes by `**keywords` is noted where its keyword is written.
        let has_flag_at = |position: usize| {
            let is_spread =
                |argument: &Argument| self.module.text()[argument.value.range].starts_with("**");
            arguments.has_flag_at(position)
                && !arguments.written.get(position).is_some_and(is_spread)
        };
        // A compiled extension has a `backward` of its own, which takes tensors.
        let is_of_extension = path.is_some_and(|path| path.ends_with("_cuda.backward"));
        if name == "backward" && has_flag_at(2) && !is_of_extension
            || name == "grad" && has_flag_at(4)
        {
            self.note_mode(Mode::SecondDerivative);
        }
    }

    /// The node for a call of the library function at `path`. Returns `None` for a function that
    /// may keep or call its arguments.
    fn library_call(&mut self, path: &str, arguments: &Arguments<'a>) -> Option<NodeId> {
        let (package, name) = path.rsplit_once('.')?;
        match (package, name) {
            (
                "importlib" | "importlib.util" | "runpy" | "pkgutil" | "pydoc" | "hydra.utils"
                | "torch.hub",
                _,
            ) if !matches!(name, "find_spec" | "load_state_dict_from_url") => {
                self.summary.imports_by_name = true;
                Some(NodeId::UNKNOWN)
            }
            ("unittest.mock" | "mock", "patch") => {
                self.store_by_path(arguments);
                Some(NodeId::UNKNOWN)
            }
            ("unittest.mock.patch" | "mock.patch", "object") => {
                Some(self.set_attribute(arguments.node(0), arguments, 1))
            }
            (_, "__setattr__") => Some(self.set_attribute(arguments.node(0), arguments, 1)),
            ("torch.nn.modules.module", _) => {
                self.note_path(path);
                self.summary.hooks.push(Hook {
                    owner: NodeId::UNKNOWN,
                    callback: arguments.node(0),
                    line: self.line,
                });
                Some(NodeId::UNKNOWN)
            }
            ("math", "floor" | "ceil" | "trunc") => {
                self.rounded(&arguments.nodes);
                Some(NodeId::PLAIN)
            }
            ("math" | "os" | "os.path" | "time" | "warnings" | "logging", _) => Some(NodeId::PLAIN),
            ("torch.nn.init", _)
            | ("torch.distributed", "all_reduce" | "broadcast" | "irecv" | "recv" | "reduce")
            | ("operator", "iadd" | "imul" | "isub" | "itruediv" | "setitem") => {
                self.note_path(path);
                self.note_use(Use::Write, arguments.node(0));
                Some(arguments.node(0))
            }
            ("numpy", "sqrt" | "log" | "exp") => Some(self.elementwise(arguments.nodes.clone())),
            (
                "torch"
                | "torch.Tensor"
                | "torch.nn.functional"
                | "torch.special"
                | "torch.linalg"
                | "einops"
                | "numpy",
                _,
            ) if !matches!(name, "compile" | "load" | "vmap") => {
                self.note_path(path);
                let inputs = arguments.nodes.clone();
                Some(
                    self.tensor_call(name, inputs, arguments)
                        .unwrap_or_else(|| self.push(Node::Fresh)),
                )
            }
            _ => None,
        }
    }

    fn builtin_call(&mut self, name: &str, arguments: &Arguments<'a>) -> Option<NodeId> {
        Some(match name {
            "setattr" | "delattr" => self.set_attribute(arguments.node(0), arguments, 1),
            "getattr" => match arguments
                .written
                .get(1)
                .and_then(|name| self.literal_text(&name.value))
            {
                Some(name) => {
                    let found = self.attribute(arguments.node(0), name);
                    self.either(
                        std::iter::once(found)
                            .chain(arguments.nodes.get(2).copied())
                            .collect(),
                    )
                }
                None => {
                    let name = arguments
                        .written
                        .get(1)
                        .map(|name| &self.module.text()[name.value.range]);
                    if name.is_some_and(|name| name.contains("hook")) {
                        self.note_hook(arguments.node(0));
                    }
                    NodeId::UNKNOWN
                }
            },
            "exec" | "eval" | "__import__" => {
                self.summary.imports_by_name = true;
                if name == "exec" {
                    self.summary.rebinds_globals = Some(self.line);
                }
                NodeId::UNKNOWN
            }
            "int" | "round" | "bool" => {
                self.rounded(&arguments.nodes);
                NodeId::PLAIN
            }
            "callable" | "float" | "hasattr" | "isinstance" | "issubclass" | "len" | "print"
            | "range" | "repr" | "str" => NodeId::PLAIN,
            "abs" | "max" | "min" | "sum" => self.elementwise(arguments.nodes.clone()),
            "dict" | "enumerate" | "iter" | "list" | "reversed" | "set" | "sorted" | "tuple"
            | "zip" => self.push(Node::Container(arguments.nodes.clone())),
            "super" => {
                let class = self.module.function(self.function).class?;
                self.push(Node::Super {
                    class: class.index() as u32,
                })
            }
            "next" => self.push(Node::View(arguments.node(0))),
            _ => return None,
        })
    }

    /// Handles a call of the method `name` on `receiver`. `place` is the expression that gives
    /// `receiver`.
    fn method_call(
        &mut self,
        place: &'a Expr,
        receiver: NodeId,
        name: &'a str,
        arguments: &Arguments<'a>,
    ) -> Option<NodeId> {
        for &mode in Mode::of_method(name).iter() {
            self.note_mode(mode);
        }
        let is_own = matches!(
            self.summary.node(receiver),
            Node::Receiver { .. } | Node::Super { .. }
        );
        let all_arguments = |this: &mut Self| this.push(Node::Container(arguments.nodes.clone()));
        match name {
            _ if name.starts_with("register_")
                && name.ends_with("_hook")
                && name != "register_hook"
                && !name.contains("state_dict") =>
            {
                self.summary.hooks.push(Hook {
                    owner: receiver,
                    callback: arguments.node(0),
                    line: self.line,
                });
                Some(NodeId::UNKNOWN)
            }
            // Calling `__init__` again resets a layer's settings.
            "__init__"
                if !is_own
                    && arguments
                        .written
                        .first()
                        .is_none_or(|first| first.keyword.is_some()) =>
            {
                self.store(receiver, None, NodeId::UNKNOWN);
                None
            }
            "add_module" | "register_buffer" | "register_module" | "register_parameter" => {
                Some(self.set_attribute(receiver, arguments, 0))
            }
            // `object.__setattr__(owner, name, value)`, or pytest's
            // `monkeypatch.setattr(owner, name, value)`.
            "__setattr__" | "setattr" if arguments.nodes.len() >= 3 => {
                Some(self.set_attribute(arguments.node(0), arguments, 1))
            }
            "__setattr__" => Some(self.set_attribute(receiver, arguments, 0)),
            "set_submodule" | "setattr" => {
                self.store_by_path(arguments);
                Some(NodeId::PLAIN)
            }
            "children" | "get_submodule" | "modules" | "named_children" | "named_modules" => {
                Some(NodeId::UNKNOWN)
            }
            // `model.apply(function)` calls the function on every submodule.
            "apply" if arguments.nodes.len() == 1 => {
                self.plain_call(arguments.node(0), &[NodeId::UNKNOWN]);
                None
            }
            "zero_grad" => {
                let is_optimizer = place
                    .last_name()
                    .is_none_or(|name| name.to_lowercase().contains("opt"));
                if !is_optimizer {
                    self.note_mode(Mode::DroppedGradients);
                }
                Some(NodeId::PLAIN)
            }
            _ if is_own => None,
            "update" if self.store_in_namespace(place, None, NodeId::UNKNOWN) => {
                Some(NodeId::PLAIN)
            }
            "append" | "extend" | "insert" | "setdefault" => {
                let items = all_arguments(self);
                self.add_to(place, receiver, items);
                Some(NodeId::PLAIN)
            }
            "update" => {
                let items = all_arguments(self);
                self.add_to(place, receiver, items);
                None
            }
            "copy" | "eval" | "get" | "items" | "pop" | "requires_grad_" | "train" | "values" => {
                Some(self.push(Node::View(receiver)))
            }
            _ => self.tensor_method_call(receiver, name, arguments),
        }
    }

    fn tensor_method_call(
        &mut self,
        receiver: NodeId,
        name: &'a str,
        arguments: &Arguments<'a>,
    ) -> Option<NodeId> {
        let inputs = std::iter::once(receiver)
            .chain(arguments.nodes.iter().copied())
            .collect();
        let as_tensor = self.tensor_call(name, inputs, arguments)?;
        // `block.softmax(x)` may as well call a submodule of that name.
        let takes_tensor = arguments
            .nodes
            .first()
            .is_some_and(|&first| first != NodeId::PLAIN);
        let is_view = matches!(
            TensorOperation::of(name),
            Some(TensorOperation::View | TensorOperation::StrictView | TensorOperation::Query)
        );
        if !takes_tensor || is_view {
            return Some(as_tensor);
        }
        let callee = self.attribute(receiver, name);
        let as_submodule = self.open_call(callee, name, arguments);
        Some(self.either(vec![as_tensor, as_submodule]))
    }

    /// The node for a call of torch's function or method `name`. `inputs` are the receiver, if
    /// there is one, and the arguments. Returns `None` if torch has no such function.
    fn tensor_call(
        &mut self,
        name: &str,
        inputs: Vec<NodeId>,
        arguments: &Arguments<'a>,
    ) -> Option<NodeId> {
        let input = *inputs.first()?;
        let in_place_name = name.strip_suffix('_').filter(|stem| !stem.ends_with('_'));
        let operation = TensorOperation::of(in_place_name.unwrap_or(name));
        let is_in_place = in_place_name.is_some()
            || arguments.keyword("inplace").is_some() && arguments.asks_in_place()
            || in_place_flag(name).is_some_and(|position| arguments.has_flag_at(position));
        if is_in_place {
            self.note_use(Use::Write, input);
        }
        let rounds = arguments.keyword("rounding_mode").is_some()
            || matches!(name, "to" | "type" | "astype")
                && arguments
                    .written
                    .iter()
                    .any(|argument| self.names_whole_dtype(&argument.value));
        let result = match operation {
            _ if rounds => self.rounded(&inputs),
            None if is_in_place => input,
            // An `einsum` of one tensor may be a view: a diagonal or a transposition.
            None if name == "einsum" && inputs.len() == 2 => self.push(Node::Reordered(inputs[1])),
            None => return None,
            Some(TensorOperation::Query) => NodeId::PLAIN,
            Some(TensorOperation::View) => self.push(Node::View(input)),
            Some(TensorOperation::StrictView) => {
                if self.module.function(self.function).name == "backward" {
                    self.note_mode(Mode::ViewedGradients);
                }
                self.note_use(Use::View, input);
                self.push(Node::View(input))
            }
            Some(TensorOperation::Reordering) => self.push(Node::Reordered(input)),
            Some(TensorOperation::Contiguous) => self.push(Node::Contiguous(input)),
            Some(TensorOperation::Elementwise) => self.elementwise(inputs),
            Some(TensorOperation::KeepsLayout) => self.push(Node::LaidOutLike(input)),
            // In evaluation mode, dropout returns its input.
            Some(TensorOperation::FollowsMemory) => {
                self.note_use(Use::View, input);
                self.note_use(Use::ReorderedView, input);
                self.push(Node::View(input))
            }
            Some(TensorOperation::Gathering) => self.push(Node::Gathered(inputs)),
            Some(TensorOperation::Rounding) => self.rounded(&inputs),
            Some(TensorOperation::Mixing) => self.push(Node::Fresh),
        };
        Some(if is_in_place {
            self.either(vec![input, result])
        } else {
            result
        })
    }

    fn names_whole_dtype(&self, expr: &Expr) -> bool {
        self.imported_path(expr)
            .as_deref()
            .or(expr.last_name())
            .is_some_and(is_whole_dtype)
    }

    /// Records a call such as `mock.patch("a.b.c", value)`, which stores by a dotted path.
    fn store_by_path(&mut self, arguments: &Arguments<'a>) {
        let path = arguments
            .written
            .first()
            .and_then(|path| self.literal_text(&path.value));
        let owner = match path.and_then(|path| path.rsplit_once('.')) {
            Some((module, _)) if module.starts_with("torch") => self.imported(module),
            _ => NodeId::UNKNOWN,
        };
        let built = || self.end_of_built_path(&arguments.written.first()?.value);
        let name = path.and_then(|path| path.rsplit('.').next()).or_else(built);
        self.store(owner, name, arguments.node(1));
    }

    /// Gives `name` for `module.__name__ + ".name"` or `f"{package}.name"`.
    fn end_of_built_path(&self, path: &'a Expr) -> Option<&'a str> {
        let text = self.module.text()[path.range].strip_suffix(['"', '\''])?;
        let (_, name) = text.rsplit_once('.')?;
        Some(name).filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
    }

    /// Records a call such as `setattr`. The attribute's name is the argument at `position`, and
    /// the new value is the next argument.
    fn set_attribute(
        &mut self,
        owner: NodeId,
        arguments: &Arguments<'a>,
        position: usize,
    ) -> NodeId {
        let name = arguments
            .written
            .get(position)
            .and_then(|name| self.literal_text(&name.value));
        self.store(owner, name, arguments.node(position + 1));
        NodeId::PLAIN
    }
}
