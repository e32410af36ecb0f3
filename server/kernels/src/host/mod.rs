//! Writes the function that launches the kernels, and computes the rest of the region with torch.

mod torch;

use foldhash::HashMap;
use hotfuse_ops::{Arg, DType, Fusion, Operator};
use hotfuse_semantic::flow::{Form, Op, ValueId};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::lift::{Program, Setting};
use crate::partition::{Extent, Partition, Sort, ancestry};
use crate::python::{Expression, INDENT, Level, Names, wrapped};
use crate::reading::Axis;
use crate::{Original, Refusal};

pub(crate) struct Host<'a> {
    original: &'a Original<'a>,
    partition: &'a Partition<'a>,
    outputs: &'a [ValueId],
    /// The name of the first kernel's descriptor. Further kernels get a number.
    stem: String,
    /// The parameter that says how each result is stored.
    pub(crate) results: String,
    names: Names,
    written: HashMap<ValueId, Expression>,
    /// The values that kernels have written in float32, whatever the original's dtype is.
    widened: Vec<ValueId>,
    pub(crate) lines: IndexSet<String>,
    pub(crate) programs: Vec<Program>,
    /// What the function needs beside the original's parameters: the parameter for each argument.
    pub(crate) further: IndexMap<String, String>,
}

/// The name of a function's kernel at this position.
pub(crate) fn kernel_name(stem: &str, position: usize) -> String {
    match position {
        0 => stem.to_owned(),
        _ => format!("{stem}_part{}", position + 1),
    }
}

impl<'a> Host<'a> {
    pub(crate) fn new(
        original: &'a Original<'a>,
        partition: &'a Partition<'a>,
        outputs: &'a [ValueId],
        stem: &str,
    ) -> Self {
        let given = original.parameters.iter().chain(&original.globals);
        let given = given.map(String::as_str);
        let mut names = Names::except(given.chain(["float", "math", "torch"]));
        Self {
            original,
            partition,
            outputs,
            stem: stem.to_owned(),
            results: names.take("results"),
            names,
            written: HashMap::default(),
            widened: Vec::new(),
            lines: IndexSet::new(),
            programs: Vec::new(),
            further: IndexMap::new(),
        }
    }

    /// Writes the whole body.
    pub(crate) fn write(&mut self, returns_tuple: bool) -> Result<(), Refusal> {
        self.pin_numbers_that_helpers_take();
        // A result that another is computed from gets its kernel first.
        for &output in self.outputs.iter().sorted() {
            self.value(output)?;
        }
        let mut returned = Vec::new();
        for (position, &output) in self.outputs.iter().enumerate() {
            let value = self.value(output)?;
            let sources = ancestry(&[output], |id| self.operands(id));
            returned.push(if self.widened.iter().any(|id| sources.contains(id)) {
                format!("{}.to({}[{position}].dtype)", value.as_base(), self.results)
            } else {
                value.text
            });
        }
        self.lines.insert(match &returned[..] {
            [only] if returns_tuple => format!("{INDENT}return ({only},)"),
            _ => format!("{INDENT}return {}", returned.join(", ")),
        });
        Ok(())
    }

    /// Inside a helper, the flow has worked out all arithmetic on a literal argument. The kernel is
    /// then right only for that number.
    fn pin_numbers_that_helpers_take(&mut self) {
        let Original { facts, region, .. } = *self.original;
        if !region
            .nodes
            .iter()
            .any(|node| facts.is_from_helper(node.value))
        {
            return;
        }
        for (&id, name) in self.original.inputs.iter().sorted() {
            match *facts.op(id) {
                Op::Int(number) | Op::Float(number) => {
                    self.require(&format!("{name} == {}", Expression::float(number)));
                }
                Op::Bool(true) => self.require(name),
                Op::Bool(false) => self.require(&format!("not {name}")),
                _ => {}
            }
        }
    }

    fn operands(&self, id: ValueId) -> Vec<ValueId> {
        let op = self.original.fixed(id);
        op.map(|op| op.operands().to_vec()).unwrap_or_default()
    }

    fn require(&mut self, condition: &str) {
        self.lines.insert(format!("{INDENT}_require({condition})"));
    }

    fn value(&mut self, id: ValueId) -> Result<Expression, Refusal> {
        if let Some(parameter) = self.original.inputs.get(&id) {
            return Ok(Expression::atom(parameter));
        }
        if let Some(written) = self.written.get(&id) {
            return Ok(written.clone());
        }
        let facts = self.original.facts;
        let expression = if self.partition.is_worth_a_kernel(id) {
            self.launch(id)?
        } else {
            let expression = self.in_torch(id)?;
            let is_shared = facts.users(id).len() > 1 && self.partition.sort(id) == Sort::Tensor;
            if is_shared || self.original.variable_of(id).is_some() {
                let name = self.names.take(self.original.stem_of(id));
                self.lines.insert(format!("{INDENT}{name} = {expression}"));
                Expression::atom(name)
            } else {
                expression
            }
        };
        self.written.insert(id, expression.clone());
        Ok(expression)
    }

    fn launch(&mut self, root: ValueId) -> Result<Expression, Refusal> {
        let program = Program::of(self.original, self.partition, root);
        let mut operands = Vec::new();
        for operand in &program.operands {
            let mut value = self.value(operand.value)?;
            if let Some(default) = operand.default {
                value = Expression::call("_or_else", [value, Expression::float(default)]);
            } else if self.has_gaps(operand.value) {
                value = Expression::atom(format!("{}.contiguous()", value.as_base()));
            }
            operands.push(value.text);
        }
        self.write_requirements(&program, &operands)?;

        let mut arguments = vec![self.storage_of(root)];
        arguments.extend(operands);
        for &setting in &program.settings {
            arguments.push(self.setting(setting)?.text);
        }
        let known = self
            .programs
            .iter()
            .position(|known| known.is_like(&program));
        let position = known.unwrap_or_else(|| {
            self.programs.push(program);
            self.programs.len() - 1
        });
        let name = self.original.variable_of(root).unwrap_or("out");
        let name = self.names.take(name);
        let head = format!("{name} = _{}", kernel_name(&self.stem, position));
        let extent = self.partition.fused(root).map(|fused| fused.extent);
        let tail = match extent {
            Some(Extent::Squeezed) => ".squeeze(-1)",
            _ => "",
        };
        self.lines.insert(wrapped(1, &head, &arguments, tail));
        Ok(Expression::atom(name))
    }

    fn write_requirements(
        &mut self,
        program: &Program,
        operands: &[String],
    ) -> Result<(), Refusal> {
        for &axis in &program.axes {
            let condition = match axis {
                Axis::Certain => continue,
                Axis::Named(axis) => {
                    let rank = Expression::call("_rank", operands);
                    Expression::call("_is_last_axis", [self.value(axis)?, rank])
                }
                Axis::Shaped(shape) => Expression::call("_is_one_axis", [self.value(shape)?]),
            };
            self.require(&condition.text);
        }
        for values in &program.tensors {
            let mut tests = Vec::new();
            for &id in values {
                tests.push(Expression::call("torch.is_tensor", [self.value(id)?]));
            }
            self.require(&tests.iter().join(" or "));
        }
        Ok(())
    }

    /// Whether `id` takes every nth element of the last axis, which a kernel cannot read in place.
    fn has_gaps(&self, id: ValueId) -> bool {
        let facts = self.original.facts;
        let Op::Index(base, indices) = facts.op(id) else {
            return false;
        };
        let is_stepped = |&index: &ValueId| match facts.op(index) {
            Op::Slice(bounds) => bounds
                .last()
                .is_some_and(|&step| *facts.op(step) != Op::None),
            op => matches!(op, Op::Int(_)) && *facts.op(indices[0]) == Op::Ellipsis,
        };
        let axis = facts
            .input_of(*base, Operator::Unbind)
            .and(facts.argument(*base, Arg::Dim));
        indices.last().is_some_and(is_stepped) || axis.is_some_and(|id| facts.is_number(id, -1.0))
    }

    /// How the kernel for `root` stores its result: like the region's result that is a view of it,
    /// or else in float32.
    fn storage_of(&mut self, root: ValueId) -> String {
        let viewed = |id: ValueId| {
            let is_view = match self.original.fixed(id) {
                Some(Op::Index(..) | Op::Sequence(_)) => true,
                Some(_) => {
                    let fusion = self.original.operator(id).and_then(Operator::fusion);
                    matches!(fusion, Some(Fusion::View | Fusion::Join))
                }
                None => false,
            };
            match self.original.facts.op(id) {
                Op::Sequence(items) if is_view => items.clone(),
                op if is_view => op.operands().into_iter().take(1).collect(),
                _ => Vec::new(),
            }
        };
        let exact = self.outputs.iter().position(|&output| output == root);
        let views_root = |&output: &ValueId| ancestry(&[output], viewed).contains(&root);
        match exact.or_else(|| self.outputs.iter().position(views_root)) {
            Some(position) => format!("{}[{position}]", self.results),
            None => {
                self.widened.push(root);
                "_Result(torch.float32, keeps_layout=True)".to_owned()
            }
        }
    }

    fn setting(&mut self, setting: Setting) -> Result<Expression, Refusal> {
        Ok(match setting {
            Setting::Number(id) => self.value(id)?,
            Setting::Dtype(id) => self.dtype(id)?,
            Setting::Threshold { number, tensor } => {
                let dtype = Expression::atom(format!("{}.dtype", self.value(tensor)?.as_base()));
                Expression::call("_rounded", [self.value(number)?, dtype])
            }
            Setting::ShareAtBound(bound) => {
                let is_tensor = match bound {
                    None => "False".to_owned(),
                    Some(id) if self.partition.sort(id) == Sort::Tensor => "True".to_owned(),
                    Some(id) => format!("torch.is_tensor({})", self.value(id)?),
                };
                Expression::call("_share_at_bound", [format!("is_tensor={is_tensor}")])
            }
            Setting::Activation(layer) => {
                Expression::call("_activation_name", [self.value(layer)?])
            }
        })
    }

    fn dtype(&mut self, id: ValueId) -> Result<Expression, Refusal> {
        if self.original.facts.named_dtype(id) == Some(DType::Float64) {
            return Err("it computes in float64, which a kernel does not".to_owned());
        }
        self.value(id)
    }

    /// A number that is worked out from a global or an input, as the source works it out.
    fn live_number(&mut self, id: ValueId) -> Result<Expression, Refusal> {
        let facts = self.original.facts;
        let value = facts.flow.value(id);
        if !facts.is_own(id) {
            return match (&value.form, &value.globals[..]) {
                (Form::Inlined(_), [global]) if facts.text(value.range) == global => {
                    self.global(id, global)
                }
                _ => Err("a helper works a number out from a global".to_owned()),
            };
        }
        let mut text = String::new();
        let mut start = value.range.start;
        let source = facts.module.text();
        for read in facts.flow.reads_within(value.range) {
            text += &source[start..read.range.start];
            text += &self
                .value(facts.flow.bindings[read.binding].value)?
                .as_base();
            start = read.range.end;
        }
        text += &source[start..value.range.end];
        if text.contains('\n') {
            return Ok(Expression::atom(format!("({text})")));
        }
        let is_name = text.chars().all(|c| c.is_alphanumeric() || c == '_');
        Ok(Expression::new(
            text,
            if is_name {
                Level::Atom
            } else {
                Level::Comparison
            },
        ))
    }

    /// A global that the region, or one of its helpers, reads.
    fn global(&mut self, id: ValueId, name: &str) -> Result<Expression, Refusal> {
        let facts = self.original.facts;
        if facts.flow.value(id).form == Form::Foreign
            || !facts.module.is_global(facts.flow.function, name)
        {
            return Err(format!(
                "a helper reads `{name}`, which cannot be named here"
            ));
        }
        if facts.is_own(id) {
            return Ok(Expression::atom(name));
        }
        self.pass_for_helper(id, name, name)
    }

    /// Takes something that only a helper reads as one more parameter.
    fn pass_for_helper(
        &mut self,
        id: ValueId,
        argument: &str,
        stem: &str,
    ) -> Result<Expression, Refusal> {
        // The original code would read the tensor itself, and so a second derivative would miss it.
        let sort = self.partition.sort(id);
        if sort == Sort::Tensor {
            return Err(format!("a helper reads the tensor `{argument}` by itself"));
        }
        let known = self.further.get(argument).cloned();
        let name = known.unwrap_or_else(|| self.names.take(stem));
        self.further.insert(argument.to_owned(), name.clone());
        if sort == Sort::Unknown {
            self.require(&format!(r#"not getattr({name}, "requires_grad", False)"#));
        }
        Ok(Expression::atom(name))
    }
}
