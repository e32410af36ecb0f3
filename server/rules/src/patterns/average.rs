//! A loop that moves each of many tensors towards another, as a moving average of weights does.

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Argument, BinaryOperator, Expr, ExprKind, Stmt, StmtKind};

use crate::function::FunctionModel;

/// The statements of a loop that update one tensor from another in each round.
pub struct Average<'a> {
    /// The expression for the tensor that is updated.
    pub target: &'a str,
    /// The expression for the tensor that the target moves towards.
    pub source: &'a str,
    pub statements: TextRange,
    pub(crate) steps: Vec<Step<'a>>,
    /// Whether the old code gives the target a new tensor as its `.data`, and leaves the old
    /// tensor as it is.
    pub(crate) rebinds_data: bool,
}

/// One operation on the target. Its expression is the same in every round.
#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    Scale(&'a Expr),
    /// Adds the source times this factor.
    Add(&'a Expr),
    /// Moves towards the source by this share.
    Lerp(&'a Expr),
}

impl<'a> Step<'a> {
    pub(crate) fn factor(self) -> &'a Expr {
        let (Self::Scale(factor) | Self::Add(factor) | Self::Lerp(factor)) = self;
        factor
    }
}

impl<'a> Average<'a> {
    /// The average that the loop around `range` computes.
    pub fn around(model: &FunctionModel<'a>, range: TextRange) -> Option<Self> {
        Self::of(model, model.loop_around(range)?)
    }

    /// Reads a loop whose only work is one such update, which may be under an `if`.
    pub(crate) fn of(model: &FunctionModel<'a>, outer: &'a Stmt) -> Option<Self> {
        let StmtKind::Loop {
            target: Some(_),
            body,
            otherwise,
            ..
        } = &outer.kind
        else {
            return None;
        };
        if !otherwise.is_empty() {
            return None;
        }
        let bound = model
            .module
            .names_bound_within(model.flow.function, outer.range);
        let reader = Reader {
            model,
            varying: bound.into_iter().collect(),
        };
        let average = reader.at_end_of(body)?;
        let is_harmless = |statement: &Stmt| {
            average.statements.contains(statement.range) || reader.may_stay(statement)
        };
        Stmt::walk(body)
            .into_iter()
            .all(is_harmless)
            .then_some(average)
    }

    /// A tensor's expression without what only detaches it.
    pub fn bare(tensor: &str) -> &str {
        tensor
            .trim_end_matches(".detach()")
            .trim_end_matches(".data")
    }

    /// The expressions of the numbers that the update uses.
    pub fn factors(&self) -> impl Iterator<Item = TextRange> {
        self.steps.iter().map(|step| step.factor().range)
    }

    /// The calls that update the list `targets` from the list `sources`. `spell` gives the name of
    /// one of torch's functions, and `factor` the source of a number.
    pub fn calls(
        &self,
        [targets, sources]: [&str; 2],
        mut spell: impl FnMut(&'static str) -> String,
        factor: impl Fn(TextRange) -> String,
    ) -> Vec<String> {
        let call = |&step: &Step<'_>| {
            let number = factor(step.factor().range);
            let (function, arguments) = match step {
                Step::Scale(_) => ("_foreach_mul_", number),
                Step::Add(_) => ("_foreach_add_", format!("{sources}, alpha={number}")),
                Step::Lerp(_) => ("_foreach_lerp_", format!("{sources}, {number}")),
            };
            format!("{}({targets}, {arguments})", spell(function))
        };
        self.steps.iter().map(call).collect()
    }
}

struct Reader<'m, 'a> {
    model: &'m FunctionModel<'a>,
    /// The names that the loop binds.
    varying: Vec<&'a str>,
}

/// What one statement does to its target.
struct Update<'a> {
    target: &'a Expr,
    source: Option<&'a Expr>,
    steps: Vec<Step<'a>>,
    rebinds_data: bool,
}

impl<'a> Reader<'_, 'a> {
    /// The update that ends `block`. Nothing may follow it in its round, since that code would see
    /// the target before its update.
    fn at_end_of(&self, block: &'a [Stmt]) -> Option<Average<'a>> {
        let last = block.last()?;
        if matches!(last.kind, StmtKind::If { .. }) {
            let mut branches = last.blocks().into_iter();
            return branches.find_map(|branch| self.at_end_of(branch));
        }
        let read = |statement: &'a Stmt| Some((statement.range, self.update(statement)?));
        let mut updates: Vec<_> = block.iter().rev().map_while(read).collect();
        updates.reverse();
        let (first_range, first) = updates.first()?;
        let target = self.text(first.target);
        let mut sources = updates.iter().filter_map(|(_, update)| update.source);
        let source = self.text(sources.next()?);
        let is_consistent = sources.all(|other| self.text(other) == source)
            && updates
                .iter()
                .all(|(_, update)| self.text(update.target) == target);
        if !is_consistent || Average::bare(source) == Average::bare(target) {
            return None;
        }
        Some(Average {
            target,
            source,
            statements: first_range.cover(last.range),
            rebinds_data: updates.iter().any(|(_, update)| update.rebinds_data),
            steps: updates
                .iter()
                .flat_map(|(_, update)| update.steps.iter().copied())
                .collect(),
        })
    }

    /// Whether a statement only picks tensors, or copies those that are not averaged.
    fn may_stay(&self, statement: &Stmt) -> bool {
        match &statement.kind {
            StmtKind::If { .. } | StmtKind::Continue | StmtKind::Assert { .. } => true,
            StmtKind::Assign { targets, value } => {
                let is_variable = |target: &Expr| matches!(target.kind, ExprKind::Name(_));
                targets.iter().all(is_variable) && self.is_element(value)
            }
            StmtKind::Expr(call) => matches!(
                method_call(call),
                Some((target, "copy_", [source]))
                    if self.is_element(target) && self.is_element(&source.value)
            ),
            _ => false,
        }
    }

    fn update(&self, statement: &'a Stmt) -> Option<Update<'a>> {
        match &statement.kind {
            StmtKind::Expr(call) => self.chain(call).filter(|found| !found.steps.is_empty()),
            StmtKind::Update {
                target,
                operator,
                value,
            } => {
                let update = self.chain(target).filter(|found| found.steps.is_empty())?;
                match operator {
                    BinaryOperator::Mul => self.scaled(update, value),
                    BinaryOperator::Add => self.added(update, self.product(value)?),
                    _ => None,
                }
            }
            StmtKind::Assign { targets, value } => {
                let [target] = &targets[..] else { return None };
                let is_data =
                    matches!(&target.kind, ExprKind::Attribute { name, .. } if name == "data");
                let update = self.blended(self.chain(target).filter(|_| is_data)?, value)?;
                Some(Update {
                    rebinds_data: true,
                    ..update
                })
            }
            _ => None,
        }
    }

    /// Reads a chain of in-place methods, such as `old.mul_(decay).add_(new, alpha=1 - decay)`.
    fn chain(&self, call: &'a Expr) -> Option<Update<'a>> {
        if self.is_element(call) {
            return Some(Update {
                target: call,
                source: None,
                steps: Vec::new(),
                rebinds_data: false,
            });
        }
        let (receiver, method, arguments) = method_call(call)?;
        let update = self.chain(receiver)?;
        let keywords: Vec<_> = arguments.iter().map(|one| one.keyword.as_deref()).collect();
        let value = |position: usize| &arguments[position].value;
        match (method, &keywords[..]) {
            ("mul_", [None]) => self.scaled(update, value(0)),
            ("add_", [None]) => self.added(update, self.product(value(0))?),
            ("add_", [None, Some("alpha")]) => self.added(update, (value(0), value(1))),
            ("lerp_", [None, None | Some("weight")]) => {
                self.with_source(update, value(0), Step::Lerp(value(1)))
            }
            ("copy_", [None]) => self.blended(update, value(0)),
            _ => None,
        }
    }

    /// Reads `a * target + b * source`, in any order.
    fn blended(&self, update: Update<'a>, value: &'a Expr) -> Option<Update<'a>> {
        let (left, right) = operands(value, BinaryOperator::Add)?;
        let (left, right) = (self.product(left)?, self.product(right)?);
        let is_target =
            |tensor| Average::bare(self.text(tensor)) == Average::bare(self.text(update.target));
        let ((_, decay), addend) = [(left, right), (right, left)]
            .into_iter()
            .find(|&((tensor, _), _)| is_target(tensor))?;
        self.added(self.scaled(update, decay)?, addend)
    }

    fn scaled(&self, mut update: Update<'a>, factor: &'a Expr) -> Option<Update<'a>> {
        update.steps.push(Step::Scale(factor));
        self.is_steady(factor).then_some(update)
    }

    fn added(&self, update: Update<'a>, term: (&'a Expr, &'a Expr)) -> Option<Update<'a>> {
        let (source, factor) = term;
        self.with_source(update, source, Step::Add(factor))
    }

    fn with_source(
        &self,
        mut update: Update<'a>,
        source: &'a Expr,
        step: Step<'a>,
    ) -> Option<Update<'a>> {
        let is_first = update.source.replace(source).is_none();
        update.steps.push(step);
        (is_first && self.is_element(source) && self.is_steady(step.factor())).then_some(update)
    }

    /// The tensor and the factor of a product.
    fn product(&self, value: &'a Expr) -> Option<(&'a Expr, &'a Expr)> {
        let (left, right) = operands(value, BinaryOperator::Mul)?;
        let mut orders = [(left, right), (right, left)].into_iter();
        orders.find(|(tensor, _)| self.is_element(tensor))
    }

    /// Whether `value` picks another existing tensor in each round, and computes nothing.
    fn is_element(&self, value: &Expr) -> bool {
        match &value.kind {
            ExprKind::Name(name) => self.varying.contains(&name.as_str()),
            ExprKind::Attribute { base, name } => name == "data" && self.is_element(base),
            ExprKind::Subscript { base, indices } => {
                self.is_steady(base) && matches!(&indices[..], [key] if self.is_element(key))
            }
            _ => matches!(method_call(value), Some((base, "detach", [])) if self.is_element(base)),
        }
    }

    /// Whether `value` is the same in every round, and after the loop.
    fn is_steady(&self, value: &Expr) -> bool {
        match &value.kind {
            ExprKind::Int(_) | ExprKind::Float(_) => true,
            ExprKind::Name(name) => !self.varying.contains(&name.as_str()),
            ExprKind::Attribute { base, .. } => self.is_steady(base),
            ExprKind::Unary { operand, .. } => self.is_steady(operand),
            ExprKind::Binary { left, right, .. } => self.is_steady(left) && self.is_steady(right),
            _ => false,
        }
    }

    fn text(&self, value: &Expr) -> &'a str {
        self.model.text(value.range)
    }
}

fn operands(value: &Expr, wanted: BinaryOperator) -> Option<(&Expr, &Expr)> {
    match &value.kind {
        ExprKind::Binary {
            operator,
            left,
            right,
        } if *operator == wanted => Some((left, right)),
        _ => None,
    }
}

fn method_call(call: &Expr) -> Option<(&Expr, &str, &[Argument])> {
    let ExprKind::Call { callee, arguments } = &call.kind else {
        return None;
    };
    let ExprKind::Attribute { base, name } = &callee.kind else {
        return None;
    };
    Some((base, name, arguments))
}
