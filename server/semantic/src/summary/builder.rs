//! The state of a walk over one file, and the walk over its functions and classes.

use foldhash::{HashMap, HashSet};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, FunctionKind, Meaning, Module};

use super::{Class, Function, Hook, Name, Node, NodeId, Parameter, Store, Summary, TensorUse};
use crate::link::Use;
use crate::mode::Mode;

/// Builds the summary of `module`. If `has_run` is given, only the top level, the constructors and
/// the functions that ran are read.
pub(super) fn summarise(module: &Module, has_run: Option<&dyn Fn(&str) -> bool>) -> Summary {
    let mut builder = Builder {
        module,
        summary: Summary {
            nodes: vec![Node::Plain, Node::Unknown],
            cell_lines: module.cell_lines().clone(),
            ..Summary::default()
        },
        names: HashSet::default(),
        shared: module.functions().map(|_| HashMap::default()).collect(),
        has_inner_code: module
            .functions()
            .filter_map(|(_, function)| function.parent)
            .collect(),
        function: FunctionId::MODULE,
        variables: HashMap::default(),
        attributes: HashMap::default(),
        returned: Vec::new(),
        iterables: HashMap::default(),
        line: 1,
        n_complex: 0,
        walked_keys: Vec::new(),
        reads_what_ran: has_run.is_some(),
    };
    let is_wanted = |name: &str| {
        matches!(name, "<module>" | "__init__") || has_run.is_none_or(|has_run| has_run(name))
    };
    builder.declare();
    for (id, function) in module.functions() {
        let outermost =
            std::iter::successors(Some(function), |inner| Some(module.function(inner.parent?)))
                .find(|outer| {
                    outer
                        .parent
                        .is_none_or(|parent| parent == FunctionId::MODULE)
                });
        builder.function(id, outermost.is_some_and(|outer| is_wanted(&outer.name)));
    }
    builder.classes();
    builder.finish()
}

pub(super) struct Builder<'a> {
    pub(super) module: &'a Module,
    pub(super) summary: Summary,
    names: HashSet<Name>,
    /// For each function and each of its names, a node with all bindings of the name. Inner
    /// functions read these nodes.
    shared: Vec<HashMap<&'a str, NodeId>>,
    has_inner_code: HashSet<FunctionId>,
    pub(super) function: FunctionId,
    /// The current function's variables, at the statement being read.
    pub(super) variables: HashMap<&'a str, NodeId>,
    /// The node of each attribute that has been read. Two readings of one attribute in a function
    /// share a node, so that a write to either reading reaches both.
    attributes: HashMap<(NodeId, Name), NodeId>,
    pub(super) returned: Vec<NodeId>,
    /// What each comprehension loops over.
    pub(super) iterables: HashMap<FunctionId, NodeId>,
    pub(super) line: u32,
    /// How often complex numbers have been mentioned so far.
    pub(super) n_complex: usize,
    /// Whether the file belongs to a library, so that only the functions that ran are read.
    pub(super) reads_what_ran: bool,
    /// For each enclosing loop over a mapping, the source text of the mapping and of the key.
    pub(super) walked_keys: Vec<(&'a str, &'a str)>,
}

impl<'a> Builder<'a> {
    pub(super) fn push(&mut self, node: Node) -> NodeId {
        let id = self.next_id();
        self.summary.nodes.push(node);
        id
    }

    pub(super) fn next_id(&self) -> NodeId {
        NodeId(self.summary.nodes.len() as u32)
    }

    pub(super) fn name(&mut self, text: &str) -> Name {
        if let Some(name) = self.names.get(text) {
            return name.clone();
        }
        let name = Name::from(text);
        self.names.insert(name.clone());
        name
    }

    pub(super) fn either(&mut self, mut options: Vec<NodeId>) -> NodeId {
        options.sort();
        options.dedup();
        match options[..] {
            [] => NodeId::PLAIN,
            [only] => only,
            _ => self.push(Node::Either(options)),
        }
    }

    /// Adds an option to an [`Node::Either`] that earlier nodes may read already.
    pub(super) fn extend(&mut self, either: NodeId, option: NodeId) {
        if let Node::Either(options) = &mut self.summary.nodes[either.0 as usize]
            && option != either
            && options.last() != Some(&option)
        {
            options.push(option);
        }
    }

    pub(super) fn attribute(&mut self, owner: NodeId, name: &str) -> NodeId {
        let key = (owner, self.name(name));
        if let Some(&known) = self.attributes.get(&key) {
            return known;
        }
        let id = self.push(Node::Attribute(owner, key.1.clone()));
        self.attributes.insert(key, id);
        id
    }

    pub(super) fn store(&mut self, owner: NodeId, name: Option<&str>, value: NodeId) {
        if name == Some("inplace") && !matches!(self.summary.node(owner), Node::Receiver { .. }) {
            self.note_mode(Mode::HiddenWrites);
        }
        let name = name.map(|name| self.name(name));
        self.summary.stores.push(Store {
            owner,
            name,
            value,
            is_addition: false,
            line: self.line,
        });
    }

    /// Records a hook whose function the source does not show.
    pub(super) fn note_hook(&mut self, owner: NodeId) {
        self.summary.hooks.push(Hook {
            owner,
            callback: NodeId::UNKNOWN,
            line: self.line,
        });
    }

    pub(super) fn note_use(&mut self, kind: Use, tensor: NodeId) {
        if tensor != NodeId::PLAIN && tensor != NodeId::UNKNOWN {
            // A cell may run after any call of the notebook.
            let is_in_cell = self.function == FunctionId::MODULE && self.module.is_notebook();
            self.summary.uses.push(TensorUse {
                kind,
                tensor,
                horizon: if is_in_cell {
                    NodeId::END
                } else {
                    self.next_id()
                },
                line: self.line,
            });
        }
    }

    pub(super) fn note_mode(&mut self, mode: Mode) {
        if mode == Mode::Complex {
            self.n_complex += 1;
        }
        if self.summary.modes.iter().all(|(known, _)| *known != mode) {
            self.summary.modes.push((mode, self.line));
        }
    }

    pub(super) fn bind(&mut self, name: &'a str, value: NodeId) {
        self.variables.insert(name, value);
        // A name that is declared `global` or `nonlocal` belongs to an outer function.
        let owner = self
            .module
            .owner_of(self.function, name)
            .unwrap_or(self.function);
        if owner == FunctionId::MODULE || self.has_inner_code.contains(&owner) {
            self.share(owner, name, value);
        }
    }

    /// An outer function's variable. The current function may see any of its bindings.
    pub(super) fn outer_variable(&mut self, name: &'a str) -> Option<NodeId> {
        let owner = self.module.owner_of(self.function, name)?;
        Some(self.all_bindings(owner, name))
    }

    fn all_bindings(&mut self, owner: FunctionId, name: &'a str) -> NodeId {
        if let Some(&all) = self.shared[owner.index()].get(name) {
            return all;
        }
        let all = self.push(Node::Either(Vec::new()));
        self.shared[owner.index()].insert(name, all);
        all
    }

    fn share(&mut self, owner: FunctionId, name: &'a str, value: NodeId) {
        let all = self.all_bindings(owner, name);
        self.extend(all, value);
    }

    /// Binds imports, functions and classes, which code may name before their statements are
    /// reached.
    fn declare(&mut self) {
        let module = self.module;
        for import in module.imports() {
            let loaded = self.name(&import.loaded);
            let target = self.name(&import.target);
            self.summary.imports.push(loaded);
            if import.loaded.split('.').next() == Some("torch_npu") {
                self.line = module.line(import.statement.start);
                self.note_mode(Mode::Npu);
                if [&import.loaded, &import.target]
                    .iter()
                    .any(|path| path.ends_with(".transfer_to_npu"))
                {
                    self.note_mode(Mode::TransferToNpu);
                }
            }
            let owner = if import.is_top_level {
                FunctionId::MODULE
            } else {
                module.function_at(import.statement)
            };
            let node = self.push(Node::Imported(target));
            self.share(owner, &import.name, node);
        }
        for import in module.star_imports() {
            let name = self.name(&import.module);
            self.summary.star_imports.push(name);
            self.line = module.line(import.statement.start);
            for mode in Mode::beneath(&import.module) {
                self.note_mode(mode);
            }
        }
        for (id, function) in module.functions() {
            if let (FunctionKind::Def, None, Some(parent)) =
                (function.kind, function.class, function.parent)
            {
                let node = self.push(Node::Function(id.index() as u32));
                self.share(parent, &function.name, node);
            }
        }
        for (_, function) in module.functions() {
            let mode = match function.name.as_str() {
                "__torch_function__" => Mode::Interception,
                "cuda" if function.class.is_some() => Mode::OwnCudaMethod,
                _ => continue,
            };
            self.line = module.line(function.header.start);
            self.note_mode(mode);
        }
        for (id, class) in module.classes() {
            let node = self.push(Node::Class(id.index() as u32));
            self.share(class.parent, &class.name, node);
        }
    }

    fn enter(&mut self, function: FunctionId) {
        self.function = function;
        self.variables.clear();
        self.attributes.clear();
    }

    fn function(&mut self, id: FunctionId, reads_body: bool) {
        let function = self.module.function(id);
        let first_node = self.next_id().0;
        self.line = self.module.line(function.header.start);
        // Defaults and decorators are evaluated in the scope that encloses the function.
        self.enter(function.parent.unwrap_or(id));
        let defaults: Vec<_> = function
            .parameters
            .iter()
            .map(|parameter| {
                parameter
                    .default
                    .as_ref()
                    .map(|default| self.evaluate(default))
            })
            .collect();
        if reads_body {
            self.decorate(id);
        }
        self.enter(id);
        let has_decorator = |wanted| {
            function
                .decorators
                .iter()
                .any(|decorator| decorator.last_name() == Some(wanted))
        };
        let class = function.class.map(|class| class.index() as u32);
        let is_bound = class.is_some() && !has_decorator("staticmethod");
        let mut parameters = Vec::new();
        for ((parameter, default), position) in function.parameters.iter().zip(defaults).zip(0..) {
            let node = self.push(match class.filter(|_| is_bound && position == 0) {
                Some(class) if has_decorator("classmethod") => Node::Class(class),
                Some(class) => Node::Receiver { class },
                None => Node::Parameter {
                    function: id.index() as u32,
                    position,
                },
            });
            self.bind(&parameter.name, node);
            let hint = parameter.annotation.map(|range| &self.module.text()[range]);
            parameters.push(Parameter {
                name: self.name(&parameter.name),
                node,
                default,
                is_variadic: parameter.is_variadic,
                is_hinted_number: matches!(hint, Some("int" | "float")),
            });
        }
        let n_complex = self.n_complex;
        if reads_body {
            self.statements(&function.body);
        }
        if function.name == "__init__"
            && self.n_complex > n_complex
            && self.makes_parameters(first_node)
        {
            self.note_mode(Mode::ComplexParameters);
        }
        let returned = std::mem::take(&mut self.returned);
        let summary = Function {
            name: self.name(&function.name),
            class,
            is_bound,
            is_property: has_decorator("property") || has_decorator("cached_property"),
            parameters,
            returned: self.either(returned),
            nodes: first_node..self.next_id().0,
            line: self.module.line(function.header.start),
        };
        self.summary.functions.push(summary);
    }

    fn makes_parameters(&self, first_node: u32) -> bool {
        let nodes = &self.summary.nodes[first_node as usize..];
        nodes.iter().any(
            |node| matches!(node, Node::Call(call) if call.name.as_deref() == Some("Parameter")),
        )
    }

    /// Records each decorator as a call that takes the function.
    fn decorate(&mut self, id: FunctionId) {
        let function = self.module.function(id);
        for decorator in &function.decorators {
            let is_script = self
                .module
                .imported_path(self.function, decorator)
                .is_some_and(|path| path == "torch.jit.script");
            // Scripting a function reaches other code only through the functions that it calls.
            if is_script && !self.names_other_functions(id) {
                continue;
            }
            let callee = self.evaluate(decorator);
            let decorated = self.push(Node::Function(id.index() as u32));
            self.plain_call(callee, &[decorated]);
        }
    }

    fn names_other_functions(&self, id: FunctionId) -> bool {
        let function = self.module.function(id);
        let is_foreign = |name: &str| match self.module.meaning(id, name) {
            Meaning::Function(other) => other != id,
            Meaning::Imported(path) => {
                !matches!(path.split('.').next(), Some("torch" | "math" | "typing"))
            }
            _ => false,
        };
        self.module.names(function.range).any(is_foreign)
    }

    fn classes(&mut self) {
        let first_node = self.next_id().0;
        for (id, class) in self.module.classes() {
            self.enter(class.parent);
            self.line = self.module.line(class.range.start);
            let owner = self.push(Node::Class(id.index() as u32));
            let bases = class.bases.iter().filter(|base| {
                base.dotted_path().is_some() || matches!(base.kind, ExprKind::Call { .. })
            });
            let bases = bases.map(|base| self.evaluate(base)).collect();
            let name = self.name(&class.name);
            self.summary.classes.push(Class { name, bases });
            for decorator in &class.decorators {
                let callee = self.evaluate(decorator);
                self.plain_call(callee, &[owner]);
            }
            for statement in Stmt::walk(&class.body) {
                let StmtKind::Assign { targets, value } = &statement.kind else {
                    continue;
                };
                self.line = self.module.line(statement.range.start);
                let value = self.evaluate(value);
                for name in targets.iter().flat_map(Expr::bound_names) {
                    self.store(owner, Some(name), value);
                }
            }
        }
        // Linking finds calls through the function that contains them, so the class bodies get a
        // function of their own.
        let bodies = Function {
            name: self.name("<class>"),
            class: None,
            is_bound: false,
            is_property: false,
            parameters: Vec::new(),
            returned: NodeId::PLAIN,
            nodes: first_node..self.next_id().0,
            line: 1,
        };
        self.summary.functions.push(bodies);
    }

    fn finish(mut self) -> Summary {
        for (name, node) in std::mem::take(&mut self.shared[0]) {
            let name = self.name(name);
            self.summary.globals.insert(name, node);
        }
        let does_work = |statement: &Stmt| match &statement.kind {
            StmtKind::Expr(expr) => matches!(expr.kind, ExprKind::Call { .. }),
            kind => matches!(kind, StmtKind::Loop { .. } | StmtKind::With { .. }),
        };
        let top_level = Stmt::walk(&self.module.function(FunctionId::MODULE).body);
        self.summary.is_script = top_level.into_iter().any(does_work);
        self.summary.nodes.shrink_to_fit();
        self.summary
    }
}
