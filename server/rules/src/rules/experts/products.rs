//! The steps that differ between experts: in a loop over stacked weights, and in an expert's own
//! module.

use hotfuse_semantic::flow::{Flow, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Add;
use hotfuse_syntax::ast::{ExprKind, StmtKind};
use hotfuse_syntax::{FunctionId, TextRange};
use itertools::Itertools;

use super::definitions::{Definitions, Helper};
use super::routing::{Routing, Wrapping};
use super::rows::{Experts, Rows};
use crate::function::FunctionModel;
use crate::patterns::transposition::transposition;

/// The body of a loop over experts.
pub(super) struct InLoop<'a> {
    routing: &'a Routing<'a>,
    pub(super) definitions: Definitions<'a>,
    /// The tensor that holds all tokens.
    pub(super) tokens: Option<ValueId>,
    /// The source of something that has one item for each expert.
    pub(super) stack: Option<String>,
    /// The list of modules whose weights are stacked, if the loop calls one.
    pub(super) modules: Option<ValueId>,
    pub(super) row_name: String,
    pub(super) order_name: String,
    pub(super) ends_name: String,
}

impl<'a> InLoop<'a> {
    pub(super) fn new(
        routing: &'a Routing<'a>,
        definitions: Definitions<'a>,
        model: &FunctionModel<'_>,
    ) -> Self {
        let name = |stem| unused_name(model, stem, model.function().range);
        Self {
            routing,
            definitions,
            tokens: None,
            stack: None,
            modules: None,
            row_name: name("expert_rows"),
            order_name: name("row_order"),
            ends_name: name("group_ends"),
        }
    }

    /// Reads `id` as `all[expert]`, and returns `all` with its source.
    fn share_of(&mut self, rows: &Rows<'_>, id: ValueId) -> Option<(ValueId, String, Wrapping)> {
        let (all, wrapping) = self.routing.rounds.share_of(rows.model, id)?;
        let is_atom =
            matches!(rows.model.op(all), Op::Attribute(..)) || rows.model.flow.is_named(all);
        let text = rows
            .text_of(id, all)
            .filter(|_| is_atom && self.is_shared(rows.model, all))?;
        self.stack.get_or_insert_with(|| text.clone());
        Some((all, text, wrapping))
    }

    /// The source that gives each row its expert's item of the biases that `id` is taken from.
    fn biases(&mut self, rows: &Rows<'_>, id: ValueId) -> Option<String> {
        let (_, all, _) = self.share_of(rows, id)?;
        let function = self.definitions.name(Helper::Biases);
        Some(format!(
            "{function}({all}, {}, len({}))",
            self.ends_name, self.order_name
        ))
    }

    fn product(&mut self, rows: &mut Rows<'_>, id: ValueId) -> Option<Wrapping> {
        let model = rows.model;
        let is_linear = model.flow.callee_path(id) == Some("torch.nn.functional.linear");
        let passed = |keyword, position| model.flow.passed(id, keyword, Some(position));
        let (input, weight) = match model.matrix_product(id) {
            None if is_linear => (passed("input", 0)?, passed("weight", 1)?),
            factors => factors?,
        };
        let transposed = transposition(model, weight).map(|(weight, _)| weight);
        let (_, weights, wrapping) = self.share_of(rows, transposed.unwrap_or(weight))?;
        let input_wrapping = rows.visit(self, input)?;
        let suffix = if is_linear == transposed.is_some() {
            ""
        } else {
            ".mT"
        };
        let function = self.definitions.name(Helper::Product);
        let mut text = format!(
            "{function}({}, {weights}{suffix}, {})",
            rows.text_of(id, input)?,
            self.ends_name
        );
        // Adding in place keeps the dtype that autocast gives the product.
        if passed("bias", 2).is_some_and(|bias| *model.op(bias) != Op::None) {
            text = format!("{text}.add_({})", self.biases(rows, passed("bias", 2)?)?);
        }
        rows.replace(id, text)?;
        Some(if wrapping == Wrapping::Wrapped {
            wrapping
        } else {
            input_wrapping
        })
    }

    /// Rewrites `rows + biases[expert]`.
    fn biased(&mut self, rows: &mut Rows<'_>, id: ValueId) -> Option<Wrapping> {
        let model = rows.model;
        let is_bias = |&(_, bias): &(ValueId, ValueId)| {
            self.routing.rounds.share_of(model, bias).is_some() && !model.flow.is_named(bias)
        };
        let (input, bias) = model.commuted(id, Add).into_iter().find(is_bias)?;
        let text = self.biases(rows, bias)?;
        rows.replace(bias, text)?;
        rows.visit(self, input)
    }

    /// Rewrites `modules[expert](rows)`.
    fn module_call(&mut self, rows: &mut Rows<'_>, id: ValueId) -> Option<Wrapping> {
        let Op::Call {
            callee,
            ref arguments,
        } = *rows.model.op(id)
        else {
            return None;
        };
        let [(None, input)] = arguments[..] else {
            return None;
        };
        let (modules, list, _) = self.share_of(rows, callee)?;
        let forward = forward_of_items(rows.model, modules)?;
        let wrapping = rows.visit(self, input)?;
        let function = define_grouped_forward(rows.model, forward, &mut self.definitions)?;
        rows.replace(
            id,
            format!(
                "{function}({list}, {}, {})",
                rows.text_of(id, input)?,
                self.ends_name
            ),
        )?;
        self.modules = Some(modules);
        Some(wrapping)
    }
}

impl Experts for InLoop<'_> {
    fn is_shared(&self, model: &FunctionModel<'_>, id: ValueId) -> bool {
        !self.routing.varies(model, id)
    }

    fn rewrite(&mut self, rows: &mut Rows<'_>, id: ValueId) -> Option<Wrapping> {
        let Some(tokens) = self.routing.tokens_of(rows.model, id) else {
            return self
                .product(rows, id)
                .or_else(|| self.biased(rows, id))
                .or_else(|| self.module_call(rows, id));
        };
        if tokens == self.routing.total || *self.tokens.get_or_insert(tokens) != tokens {
            return None;
        }
        rows.replace(id, self.row_name.clone())?;
        Some(Wrapping::Bare)
    }
}

/// The `forward` of an expert's module.
struct InModule<'a, 'b> {
    definitions: &'a mut Definitions<'b>,
    input: ValueId,
    modules_name: String,
    ends_name: String,
}

impl Experts for InModule<'_, '_> {
    fn is_shared(&self, model: &FunctionModel<'_>, id: ValueId) -> bool {
        // An attribute that is no Python number may be a parameter, which each expert has for itself.
        let reads_tensor = |id| {
            model.owner_of(id, "weight").is_some()
                || matches!(*model.op(id), Op::Attribute(owner, _) if model.is_self(owner))
                    && !model.is_python_number(id).is_yes()
        };
        let is_dtype = model.owner_of(id, "dtype") == Some(self.input);
        is_dtype
            || id != self.input
                && !model.depends_on(id, self.input)
                && !model.ancestry(id).into_iter().any(reads_tensor)
    }

    fn rewrite(&mut self, rows: &mut Rows<'_>, id: ValueId) -> Option<Wrapping> {
        if id == self.input {
            return Some(Wrapping::Bare);
        }
        let model = rows.model;
        let (_, layer) = model.flow.method_call(id)?;
        let Op::Call {
            callee,
            ref arguments,
        } = *model.op(id)
        else {
            return None;
        };
        let [(None, input)] = arguments[..] else {
            return None;
        };
        let has_no_bias = |init: &FunctionModel<'_>, made| {
            Some(*init.op(init.flow.passed(made, "bias", Some(2))?) == Op::Bool(false))
        };
        if model.layer_class(callee)? != "Linear" || !model.ask_definition(callee, has_no_bias)? {
            return None;
        }
        rows.visit(self, input)?;
        let [product, stack] =
            [Helper::Product, Helper::Stack].map(|helper| self.definitions.name(helper));
        let weights = format!(
            "{stack}(expert.{layer} for expert in {})",
            self.modules_name
        );
        rows.replace(
            id,
            format!(
                "{product}({}, {weights}, {})",
                rows.text_of(id, input)?,
                self.ends_name
            ),
        )?;
        Some(Wrapping::Bare)
    }
}

/// The `forward` that all items of an `nn.ModuleList` have, if their class is in this file.
fn forward_of_items(model: &FunctionModel<'_>, modules: ValueId) -> Option<FunctionId> {
    let module = model.module;
    let made = model.ask_definition(modules, |init, list| {
        (init.flow.callee_path(list)? == "torch.nn.ModuleList").then(|| init.range(list))
    })?;
    let classes = module
        .names(made)
        .flat_map(|name| module.classes_named(name));
    let &class = classes.exactly_one().ok()?;
    let is_uniform = !model.text(made).split_whitespace().any(|word| word == "if");
    let is_plain =
        module.class(class).decorators.is_empty() && module.method(class, "__call__").is_none();
    module
        .method(class, "forward")
        .filter(|_| is_uniform && is_plain)
}

/// Defines a function that runs `forward` for a list of modules, and returns its name.
fn define_grouped_forward(
    model: &FunctionModel<'_>,
    forward: FunctionId,
    definitions: &mut Definitions<'_>,
) -> Option<String> {
    let flow = Flow::new(model.module, forward);
    let model = model.of_other(&flow);
    let function = model.function();
    let [receiver, input] = &function.parameters[..] else {
        return None;
    };
    let is_docstring = |kind: &StmtKind| matches!(kind, StmtKind::Expr(text) if matches!(text.kind, ExprKind::Str(_)));
    let body = function
        .body
        .iter()
        .filter(|statement| !is_docstring(&statement.kind))
        .collect_vec();
    let mut experts = InModule {
        definitions,
        input: flow.ids().find(|&id| *flow.op(id) == Op::Parameter(1))?,
        modules_name: unused_name(&model, "experts", function.range),
        ends_name: unused_name(&model, "group_ends", function.range),
    };
    let mut rows = Rows::new(&model);
    for read in &flow.reads {
        if flow.bindings[read.binding].name == receiver.name {
            rows.replace_range(read.range, format!("{}[0]", experts.modules_name));
        }
    }
    for statement in &body {
        let value = match &statement.kind {
            StmtKind::Assign { targets, value }
                if targets
                    .iter()
                    .all(|target| !target.bound_names().is_empty()) =>
            {
                value
            }
            StmtKind::Return(Some(value)) => value,
            _ => return None,
        };
        rows.visit(&mut experts, model.value_of(value)?)?;
    }
    if !function.decorators.is_empty() || !matches!(body.last()?.kind, StmtKind::Return(_)) {
        return None;
    }
    let InModule {
        modules_name,
        ends_name,
        ..
    } = experts;
    let class = model.class_name()?;
    let lines = body
        .iter()
        .map(|statement| rows.rewritten(statement.range))
        .join("\n    ");
    Some(definitions.definer.shared("run_experts", |name| {
        format!(
            "def {name}({modules_name}, {}, {ends_name}):\n    \"\"\"`{class}.forward` for all experts, on rows that are sorted by expert.\"\"\"\n    {lines}\n",
            input.name
        )
    }))
}

fn unused_name(model: &FunctionModel<'_>, stem: &str, within: TextRange) -> String {
    let mut name = stem.to_owned();
    while model.module.is_mentioned(&name, within) {
        name.push('_');
    }
    name
}
