//! Finds the uses of CUDA in a function, and sorts out those that a test of the device protects.

use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, FunctionKind, Module, TextRange};

use super::uses::{Effect, Found, Role, Use, string_text};
use crate::function::FunctionModel;

/// A test or a name that has one of these words is taken to tell devices apart.
const DEVICE_WORDS: [&str; 12] = [
    "apex", "ascend", "cuda", "cudnn", "flash", "gpu", "gpus", "hccl", "nccl", "npu", "nvidia",
    "rocm",
];

/// What a fix writes for `torch.cuda.is_available()`.
const NEUTRAL_FLAG: &str = "_accelerator.is_available()";

/// What one finding is about.
pub(super) struct Site<'a> {
    pub(super) main: Found<'a>,
    pub(super) effect: Effect,
    /// If `main` is a test, the other uses that must change with it.
    pub(super) behind: Vec<Found<'a>>,
}

pub(super) fn sites<'a>(model: &FunctionModel<'a>) -> Vec<Site<'a>> {
    let function = model.function();
    let text = model.text(function.range);
    let imports_cuda = || {
        model
            .module
            .imports()
            .iter()
            .any(|import| import.target.starts_with("torch.cuda"))
    };
    if !text.contains("cuda") && !text.contains("nccl") && !imports_cuda() {
        return Vec::new();
    }
    let mut search = Search {
        model,
        sites: Vec::new(),
        protected: None,
        has_neutral_flags: model.module.text().contains(NEUTRAL_FLAG),
    };
    for decorator in &function.decorators {
        search.expression(decorator, Role::Other);
    }
    for parameter in &function.parameters {
        if let Some(default) = &parameter.default {
            search.expression(default, Role::of_name(&parameter.name));
        }
    }
    search.block(&function.body);
    let classes = model
        .module
        .classes()
        .filter(|_| function.kind == FunctionKind::Module);
    for (_, class) in classes.filter(|(_, class)| class.parent == model.flow.function) {
        if !is_about_devices(&class.name)
            && !is_behind_a_test(model.module, class.parent, class.range)
        {
            search.block(&class.body);
        }
    }
    search.sites
}

pub(super) fn is_about_devices(text: &str) -> bool {
    words(text).any(|word| DEVICE_WORDS.contains(&word.as_str()))
}

fn names_npu(text: &str) -> bool {
    words(text).any(|word| matches!(word.as_str(), "npu" | "ascend" | "hccl"))
}

/// The words of code in lower case, split at underscores and where a capital follows a small letter.
fn words(text: &str) -> impl Iterator<Item = String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in text.chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() {
            character.to_ascii_lowercase()
        } else {
            ' '
        });
        previous = character;
    }
    let words: Vec<_> = spaced.split_whitespace().map(str::to_owned).collect();
    words.into_iter()
}

/// Whether a test of the device in `function` decides if `range` runs.
pub(super) fn is_behind_a_test(module: &Module, function: FunctionId, range: TextRange) -> bool {
    let mut block = &module.function(function).body[..];
    loop {
        let position = block.partition_point(|statement| statement.range.end < range.end);
        if block[..position]
            .iter()
            .any(|earlier| leaves_by_device(module, earlier))
        {
            return true;
        }
        let Some(statement) = block.get(position) else {
            return false;
        };
        let holds = |inner: &&[Stmt]| inner.iter().any(|inner| inner.range.contains(range));
        let Some(inner) = statement.blocks().into_iter().find(holds) else {
            return false;
        };
        if let StmtKind::If { branches, .. } = &statement.kind
            && branches
                .iter()
                .any(|(test, _)| is_about_devices(&module.text()[test.range]))
        {
            return true;
        }
        block = inner;
    }
}

/// Whether `statement` skips the rest of its block on some devices. One that raises protects
/// nothing: the code after it is what has to be ported.
fn leaves_by_device(module: &Module, statement: &Stmt) -> bool {
    let StmtKind::If { branches, .. } = &statement.kind else {
        return false;
    };
    branches.iter().any(|(test, body)| {
        let leaves = body
            .last()
            .is_some_and(|last| matches!(last.kind, StmtKind::Return(_) | StmtKind::Continue));
        leaves && is_about_devices(&module.text()[test.range])
    })
}

struct Search<'m, 'a> {
    model: &'m FunctionModel<'a>,
    sites: Vec<Site<'a>>,
    /// Collects the uses while the search is behind a test of the device.
    protected: Option<Vec<Found<'a>>>,
    has_neutral_flags: bool,
}

impl<'a> Search<'_, 'a> {
    fn block(&mut self, statements: &'a [Stmt]) {
        for (position, statement) in statements.iter().enumerate() {
            if self.protected.is_none() && leaves_by_device(self.model.module, statement) {
                return self.choice(statement.range, tests_of(statement), |this| {
                    this.branches(statement);
                    this.block(&statements[position + 1..]);
                });
            }
            self.statement(statement);
        }
    }

    fn branches(&mut self, statement: &'a Stmt) {
        for block in statement.blocks() {
            self.block(block);
        }
    }

    fn statement(&mut self, statement: &'a Stmt) {
        let mut parts: Vec<&'a Expr> = Vec::new();
        match &statement.kind {
            StmtKind::If { .. } => {
                return self.choice(statement.range, tests_of(statement), |this| {
                    this.branches(statement)
                });
            }
            StmtKind::Assign { targets, value } => {
                let name = targets.first().and_then(Expr::last_name);
                self.expression(value, Role::of_name(name.unwrap_or_default()));
            }
            StmtKind::Assert { test, .. } => return self.assertion(test),
            StmtKind::Return(Some(value)) => {
                self.expression(value, Role::of_name(&self.model.function().name))
            }
            StmtKind::Expr(value) | StmtKind::Update { value, .. } => parts.push(value),
            StmtKind::Loop { head, .. } => parts.push(head),
            StmtKind::Match { subject, .. } => parts.push(subject),
            StmtKind::With { items, .. } => parts.extend(items.iter().map(|(manager, _)| manager)),
            _ => {}
        }
        for part in parts {
            self.expression(part, Role::Other);
        }
        self.branches(statement);
    }

    /// An assertion that CUDA is in use raises on an NPU.
    fn assertion(&mut self, test: &'a Expr) {
        let first_new = self.sites.len();
        self.expression(test, Role::Other);
        for site in &mut self.sites[first_new..] {
            let is_whole = match &test.kind {
                ExprKind::Call { callee, .. } => callee.range == site.main.expr.range,
                _ => false,
            };
            if is_whole {
                site.effect = Effect::Raises;
            }
        }
    }

    /// Searches `tests`, and the code that they choose between, which `arms` visits.
    fn choice(&mut self, whole: TextRange, tests: Vec<&'a Expr>, arms: impl FnOnce(&mut Self)) {
        let model = self.model;
        let tells_devices_apart = tests
            .iter()
            .any(|test| is_about_devices(model.text(test.range)));
        if self.protected.is_some() || !tells_devices_apart {
            for test in tests {
                self.expression(test, Role::Other);
            }
            return arms(self);
        }
        let is_flag =
            |test: &&Expr| test.dotted_path().is_some() && !names_npu(model.text(test.range));
        let are_flags = tests.iter().all(is_flag);
        self.protected = Some(Vec::new());
        for test in tests {
            self.expression(test, Role::Other);
        }
        let n_in_tests = self.protected.as_ref().map_or(0, Vec::len);
        arms(self);
        let mut uses = self.protected.take().unwrap_or_default();
        // Once a fix has made a flag such as `use_cuda` true on an NPU, the flag protects nothing.
        if are_flags && n_in_tests == 0 && self.has_neutral_flags && !self.knows_npu(whole) {
            return uses.into_iter().for_each(|found| self.note(found));
        }
        let Some(position) = uses[..n_in_tests]
            .iter()
            .position(|found| found.effect() == Effect::Misleads)
        else {
            return;
        };
        let in_arms = &uses[n_in_tests..];
        let is_loose = matches!(
            uses[position].kind,
            Use::NameTest {
                is_partial: true,
                ..
            }
        );
        let stops = model
            .statements_around(whole)
            .last()
            .is_some_and(|statement| statement.range == whole && only_raises(statement));
        let pins_memory = model.text(whole).contains("pin_memory");
        let matters = uses.iter().any(Found::places_work)
            || in_arms.is_empty() && (is_loose || stops || pins_memory);
        if matters && !self.knows_npu(whole) {
            let main = uses.remove(position);
            self.sites.push(Site {
                main,
                effect: Effect::Misleads,
                behind: uses,
            });
        }
    }

    /// Whether the author has an NPU in mind at `range`.
    fn knows_npu(&self, range: TextRange) -> bool {
        let model = self.model;
        let scope = match (
            model.function().kind,
            model.statements_around(range).first(),
        ) {
            (FunctionKind::Module, Some(statement)) => statement.range,
            (FunctionKind::Module, None) => range,
            _ => model.function().range,
        };
        // The fix of a backend names an NPU, and says nothing about the tests near it.
        let mut lines = model
            .text(scope)
            .lines()
            .filter(|line| !line.contains("_DEVICE_TYPE == "));
        lines.any(|line| names_npu(&line.replace("torch_npu", "").replace("ops.npu", "")))
    }

    fn expression(&mut self, expr: &'a Expr, role: Role) {
        if let Some(found) = Found::of(self.model, expr, role) {
            let is_leaf = !matches!(found.kind, Use::Move { .. } | Use::IsCuda);
            self.note(found);
            if is_leaf {
                return;
            }
        }
        match &expr.kind {
            ExprKind::Conditional {
                test,
                then,
                otherwise,
            } => {
                // A value that is chosen by device is a device, whatever its variable is called.
                let chooses_device =
                    role == Role::Other && is_about_devices(self.model.text(test.range));
                let role = if chooses_device { Role::Device } else { role };
                self.choice(expr.range, vec![test], |this| {
                    this.expression(then, role);
                    this.expression(otherwise, role);
                });
            }
            ExprKind::Call { callee, arguments } => {
                self.expression(callee, Role::Other);
                for (position, argument) in arguments.iter().enumerate() {
                    self.expression(
                        &argument.value,
                        Role::of_argument(self.model, expr, position),
                    );
                }
            }
            // `"cuda:%d" % rank` and `"cuda:{}".format(rank)`.
            ExprKind::Binary { left, right, .. } => {
                self.expression(left, role);
                self.expression(right, Role::Other);
            }
            ExprKind::Attribute { base, name } => {
                let is_template = name == "format" && self.model.text(base.range).contains("cuda:");
                self.expression(
                    base,
                    if is_template {
                        Role::Device
                    } else {
                        Role::Other
                    },
                );
            }
            ExprKind::Logical { left, right } if is_about_devices(self.model.text(left.range)) => {
                self.guarded_operand(left, right)
            }
            ExprKind::Logical { left, right } => {
                self.expression(left, role);
                self.expression(right, role);
            }
            // A table such as `{"cuda": torch.cuda.synchronize, ..}` is a test of the device.
            ExprKind::Other(parts)
                if parts
                    .iter()
                    .step_by(2)
                    .any(|key| string_text(self.model, key) == Some("cuda")) => {}
            ExprKind::Compare { first, rest } => {
                self.all(std::iter::once(&**first).chain(rest.iter().map(|(_, operand)| operand)))
            }
            ExprKind::Subscript { base, indices } => {
                self.all(std::iter::once(&**base).chain(indices))
            }
            ExprKind::Sequence(parts)
            | ExprKind::Yield(parts)
            | ExprKind::Other(parts)
            | ExprKind::Str(parts) => self.all(parts),
            ExprKind::Unary { operand: inner, .. }
            | ExprKind::Starred(inner)
            | ExprKind::Walrus { value: inner, .. }
            | ExprKind::Comprehension {
                iterable: inner, ..
            } => self.expression(inner, Role::Other),
            _ => {}
        }
    }

    /// In `torch.cuda.is_available() and torch.cuda.is_bf16_supported()`, the second operand runs
    /// only where the first allows it, so both change together.
    fn guarded_operand(&mut self, left: &'a Expr, right: &'a Expr) {
        if self.protected.is_some() {
            return self.all([left, right]);
        }
        self.protected = Some(Vec::new());
        self.all([left, right]);
        let mut uses = self.protected.take().unwrap_or_default();
        let position = uses
            .iter()
            .position(|found| found.effect() == Effect::Misleads);
        if let Some(position) = position.filter(|_| !self.knows_npu(left.range)) {
            let main = uses.remove(position);
            self.sites.push(Site {
                main,
                effect: Effect::Misleads,
                behind: uses,
            });
        }
    }

    fn all(&mut self, parts: impl IntoIterator<Item = &'a Expr>) {
        for part in parts {
            self.expression(part, Role::Other);
        }
    }

    fn note(&mut self, found: Found<'a>) {
        let effect = found.effect();
        if let Some(protected) = &mut self.protected {
            protected.push(found);
        } else if !matches!(effect, Effect::Idles | Effect::Misleads)
            || !self.knows_npu(found.expr.range)
        {
            self.sites.push(Site {
                main: found,
                effect,
                behind: Vec::new(),
            });
        }
    }
}

fn tests_of(statement: &Stmt) -> Vec<&Expr> {
    match &statement.kind {
        StmtKind::If { branches, .. } => branches.iter().map(|(test, _)| test).collect(),
        _ => Vec::new(),
    }
}

fn only_raises(statement: &Stmt) -> bool {
    let raises = |block: &&[Stmt]| {
        block
            .last()
            .is_none_or(|last| matches!(last.kind, StmtKind::Raise(_)))
    };
    !statement.blocks().is_empty() && statement.blocks().iter().all(raises)
}
