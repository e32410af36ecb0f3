//! Inlines small helpers, so that a chain split over functions or files is still one chain.

use foldhash::HashMap;

use hotfuse_syntax::Meaning;
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::Expr;
use hotfuse_syntax::{Function, FunctionId, Module};

use super::build::Builder;
use super::calls::Arguments;
use super::helper_body::{Ending, has_few_forks};
use super::{Effect, EffectKind, Op, ValueId};

/// A helper with more statements than this is not inlined, and stays a call.
const MAX_STATEMENTS: usize = 12;
/// How deeply helpers are inlined into one another. The limit also ends recursion.
const MAX_DEPTH: usize = 3;
/// How many re-exports, such as those in a package's `__init__`, an import is followed through.
const MAX_REEXPORTS: usize = 4;

/// The project's other files.
pub trait Sources {
    /// What `import name` gives inside `importer`. A relative name starts with its dots.
    fn module(&self, importer: &Module, name: &str) -> Option<&Module>;
}

/// The sources of a text that belongs to no project.
pub struct NoSources;

impl Sources for NoSources {
    fn module(&self, _: &Module, _: &str) -> Option<&Module> {
        None
    }
}

/// A helper that is being inlined.
pub(super) struct Frame<'a> {
    pub(super) module: &'a Module,
    pub(super) function: FunctionId,
    pub(super) variables: HashMap<&'a str, ValueId>,
    first_value: ValueId,
}

pub(super) struct Helper<'a> {
    pub(super) module: &'a Module,
    pub(super) function: FunctionId,
    pub(super) receiver: Option<ValueId>,
    pub(super) inlinee: Inlinee,
}

/// A call whose helper is inlined into the flow. After a fix replaces the helper's values, the code
/// no longer makes this call.
#[derive(Clone, Debug)]
pub struct InlinedCall {
    pub inlinee: Inlinee,
    pub result: ValueId,
    /// Whether the result is one of the helper's arguments, which it returned untouched.
    pub returns_its_input: bool,
    pub range: TextRange,
}

#[derive(Clone, Debug)]
pub enum Inlinee {
    /// A top-level function, by its name.
    Function(String),
    /// A method of `self`, by its name.
    Method(String),
    /// The `forward` of a submodule, whose class is in this file.
    Submodule { class: String, layer: ValueId },
}

impl<'a> Builder<'a> {
    /// Inlines a helper that only assigns variables, branches and returns, with no side effect.
    pub(super) fn inline(
        &mut self,
        callee: ValueId,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let helper = self
            .helper_named_by(callee)
            .or_else(|| self.forward_of(callee))?;
        self.inline_helper(helper, arguments, range)
    }

    /// Inlines `callee`, which is `receiver.method`, taking `receiver` for an instance of `class`.
    pub(super) fn inline_method_of(
        &mut self,
        class: &str,
        callee: ValueId,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let Op::Attribute(receiver, name) = self.flow.op(callee) else {
            return None;
        };
        let module = self.module;
        let helper = Helper {
            module,
            function: module.method(*module.classes_named(class).first()?, name)?,
            receiver: Some(*receiver),
            inlinee: Inlinee::Method(name.clone()),
        };
        self.inline_helper(helper, arguments, range)
    }

    fn inline_helper(
        &mut self,
        helper: Helper<'a>,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let Helper {
            module,
            function,
            receiver,
            inlinee,
        } = helper;
        let helper = module.function(function);
        let is_static = |decorator: &Expr| decorator.last_name() == Some("staticmethod");
        if helper.is_broken
            || helper.is_generator
            || helper.body.len() > MAX_STATEMENTS
            || !helper.decorators.iter().all(is_static)
            || !helper.scope.shared.is_empty()
            || module.text()[helper.range].contains(":=")
            || !has_few_forks(&helper.body)
            || matches!(&inlinee, Inlinee::Function(name) if self.is_replaced_global(name))
        {
            return None;
        }
        let first_value = ValueId(self.flow.values.len());
        let n_effects = self.flow.effects.len();
        let result = self.attempt(module, function, |this| {
            this.pass(helper, receiver.filter(|_| helper.has_self()), arguments)?;
            match this.run(&helper.body)? {
                Ending::Returns(result) => Some(result),
                Ending::FallsThrough => None,
            }
        })?;
        for effect in &mut self.flow.effects[n_effects..] {
            effect.range = range;
        }
        let returns_its_input = result < first_value;
        self.flow.inlined_calls.push(InlinedCall {
            inlinee,
            result,
            returns_its_input,
            range,
        });
        Some(result)
    }

    /// The number that a global such as `SCALE = math.sqrt(2 / math.pi)` holds, and the globals
    /// that the number was worked out from.
    pub(super) fn global_constant(&mut self, name: &str) -> Option<(Op, Vec<String>)> {
        let (module, function) = self.scope();
        let definition = module
            .global_value(function, name)
            .filter(|value| value.range.length() < 80)?;
        let mut number = None;
        self.attempt(module, FunctionId::MODULE, |this| {
            let value = this.evaluate(definition);
            let computed = this.flow.value(value);
            number = this
                .flow
                .number(value)
                .map(|_| (computed.op.clone(), computed.globals.clone()));
            None
        });
        number
    }

    /// Evaluates code of another scope, and undoes the evaluation if it gives no value or has an
    /// effect. On a path, the code may do arithmetic in place.
    fn attempt(
        &mut self,
        module: &'a Module,
        function: FunctionId,
        evaluate: impl FnOnce(&mut Self) -> Option<ValueId>,
    ) -> Option<ValueId> {
        if self.helpers.len() >= MAX_DEPTH {
            return None;
        }
        let first_value = ValueId(self.flow.values.len());
        let n_effects = self.flow.effects.len();
        let n_stores = self.flow.stores.len();
        let n_inlined_calls = self.flow.inlined_calls.len();
        let n_forks = self.flow.forks.len();
        let n_assumptions = self.flow.route.assumptions.len();
        self.helpers.push(Frame {
            module,
            function,
            variables: HashMap::default(),
            first_value,
        });
        let value = evaluate(self);
        self.helpers.pop();
        let is_allowed = |effect: &Effect| {
            self.path.is_some()
                && matches!(effect.kind, EffectKind::Mutation { result, .. } if result.is_some())
        };
        if value.is_some() && self.flow.effects[n_effects..].iter().all(is_allowed) {
            return value;
        }
        for undone in first_value.0..self.flow.values.len() {
            self.flow.lengths.remove(&ValueId(undone));
        }
        self.flow.values.truncate(first_value.0);
        self.flow.effects.truncate(n_effects);
        self.flow.inlined_calls.truncate(n_inlined_calls);
        self.flow.forks.truncate(n_forks);
        self.flow.route.assumptions.truncate(n_assumptions);
        // The store of a value from before the attempt is kept, because the store still happens
        // when the helper is called instead of inlined.
        let mut stores = self.flow.stores.split_off(n_stores);
        stores.retain(|(_, stored)| *stored < first_value);
        self.flow.stores.extend(stores);
        None
    }

    fn helper_named_by(&self, callee: ValueId) -> Option<Helper<'a>> {
        let (module, scope) = self.scope();
        // A name that was passed to a helper as an argument belongs to the caller's file.
        let is_own = self
            .helpers
            .last()
            .is_none_or(|frame| callee >= frame.first_value);
        match self.flow.op(callee) {
            Op::Outer(name) if is_own => top_level_function(module, module.meaning(scope, name)),
            Op::Imported(path) if is_own => self.imported_function(module, path),
            Op::Attribute(receiver, name) if self.is_self(*receiver) => {
                let module = self.module;
                let class = self.module.function(self.flow.function).class?;
                let function = module.method(class, name)?;
                let is_overridden = module
                    .subclasses(class)
                    .into_iter()
                    .any(|subclass| module.method(subclass, name) != Some(function));
                let is_replaced = self.outside.is_some_and(|outside| {
                    outside.changes.overrides_method(module.class(class), name)
                });
                if is_overridden || is_replaced {
                    return None;
                }
                Some(Helper {
                    module,
                    function,
                    receiver: Some(*receiver),
                    inlinee: Inlinee::Method(name.clone()),
                })
            }
            _ => None,
        }
    }

    fn imported_function(&self, mut module: &'a Module, path: &str) -> Option<Helper<'a>> {
        let mut path = path.to_owned();
        for _ in 0..MAX_REEXPORTS {
            let (package, name) = path.split_at(path.rfind('.')? + 1);
            let is_only_dots = package.chars().all(|character| character == '.');
            if name.starts_with(char::is_uppercase)
                || matches!(
                    path.split('.').next(),
                    Some("torch" | "builtins" | "math" | "numpy")
                )
            {
                return None;
            }
            module = self.outside?.sources.module(
                module,
                &package[..package.len() - usize::from(!is_only_dots)],
            )?;
            match module.meaning(FunctionId::MODULE, name) {
                Meaning::Imported(next) => path = next,
                meaning => return top_level_function(module, meaning),
            }
        }
        None
    }

    /// Binds the helper's parameters to the arguments. Returns `None` if the arguments do not fit
    /// the parameters.
    fn pass(
        &mut self,
        helper: &'a Function,
        receiver: Option<ValueId>,
        arguments: &Arguments,
    ) -> Option<()> {
        let unnamed = arguments
            .iter()
            .filter(|(keyword, _)| keyword.is_none())
            .map(|(_, value)| *value);
        let mut positional = receiver.into_iter().chain(unnamed);
        for parameter in &helper.parameters {
            let named = || {
                arguments
                    .iter()
                    .find(|(keyword, _)| keyword.as_ref() == Some(&parameter.name))
            };
            let value = match positional
                .next()
                .or_else(|| named().map(|(_, value)| *value))
            {
                _ if parameter.is_variadic => return None,
                Some(value) => value,
                None => self.evaluate(parameter.default.as_ref()?),
            };
            self.helpers
                .last_mut()?
                .variables
                .insert(&parameter.name, value);
        }
        if positional.next().is_some() {
            return None;
        }
        Some(())
    }
}

/// The helper that `meaning` stands for, if it is a top-level function. A nested function is not
/// inlined, because it could read its parent's variables, which inlining does not see.
fn top_level_function(module: &Module, meaning: Meaning) -> Option<Helper<'_>> {
    let Meaning::Function(function) = meaning else {
        return None;
    };
    (module.function(function).parent == Some(FunctionId::MODULE)).then_some(Helper {
        module,
        function,
        receiver: None,
        inlinee: Inlinee::Function(module.function(function).name.clone()),
    })
}
