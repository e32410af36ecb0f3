//! Moves a region, as it is written, into a function of its own.

mod kernel;

use foldhash::{HashMap, HashSet};
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_semantic::region::{End, Input, Region, Spelling};
use hotfuse_syntax::ast::{ExprKind, StmtKind};
use hotfuse_syntax::{Edit, FunctionId, TextRange};
use itertools::Itertools;

pub use self::kernel::launch;
use crate::change::{Change, Refusal, edited};
use crate::code::Package;
use crate::definitions::Definer;
use crate::layout::{
    INDENT, LineWidth, has_bare_line_break, indent_step, indentation, whole_lines, with_parentheses,
};
use crate::naming::{helper_stem, parameter_stem};

/// Puts `region` under `torch.compile`. `arguments` is the source of the decorator's arguments.
///
/// A region that is a whole top-level function only gets the decorator. Any other moves into a new
/// function, which takes the region's inputs as arguments.
pub fn compile(
    facts: &FunctionFacts<'_>,
    region: &Region,
    arguments: Option<&str>,
) -> Result<Change, Refusal> {
    let mut definer = Definer::new(facts)?;
    let arguments = arguments.map_or(String::new(), |source| format!("({source})"));
    let decorator = format!("@{}{arguments}", definer.spell(Package::Torch, "compile"));
    if is_whole_function(facts, region) {
        let edit = Edit {
            range: TextRange::empty(facts.function().range.start),
            text: decorator + facts.module.newline(),
        };
        return Ok(definer
            .finish()?
            .with(Change::of_edit(edit))
            .claiming(region.range()));
    }
    let extraction = Extraction::new(facts, region)?;
    let body = extraction.body();
    let stem = format!("compiled_{}", helper_stem(facts, region));
    let name = definer.own(&stem, |name| {
        format!("{decorator}\n{}\n{body}", extraction.header(name))
    });
    Ok(definer.finish()?.with(extraction.call(&name, &[])))
}

/// Whether decorating the function compiles `region` and nothing else. A patch cannot give a
/// library's function a decorator.
fn is_whole_function(facts: &FunctionFacts<'_>, region: &Region) -> bool {
    let function = facts.function();
    let mut code = function.body.iter().skip_while(|statement| {
        matches!(&statement.kind, StmtKind::Expr(expr) if matches!(expr.kind, ExprKind::Str(_)))
    });
    let (Some(first), Some(last)) = (code.next(), function.body.last()) else {
        return false;
    };
    let End::Expression { range, .. } = region.end else {
        return false;
    };
    let is_variable = |input: &Input| input.spelling == Spelling::Variable;
    matches!(&last.kind, StmtKind::Return(Some(result)) if result.range == range)
        && region.statements.first().unwrap_or(&last.range) == &first.range
        && region.inputs.iter().all(is_variable)
        && function.parent == Some(FunctionId::MODULE)
        && function.decorators.is_empty()
        && indentation(facts.module, function.range.start).is_empty()
        && !facts.text(function.header).starts_with("async")
        && !facts.project.is_installed()
}

struct Extraction<'a> {
    facts: &'a FunctionFacts<'a>,
    region: &'a Region,
    /// The statement that the call will be in.
    last: TextRange,
    /// The lines above `last` that move, with their comments.
    lines: TextRange,
    /// Each parameter's name, with the input whose source is its argument.
    parameters: Vec<(String, &'a Input)>,
    /// The parameter that stands for each input.
    names: HashMap<ValueId, String>,
    /// The edits that put a parameter in the place of each input that is no variable.
    renamings: Vec<Edit>,
}

impl<'a> Extraction<'a> {
    fn new(facts: &'a FunctionFacts<'a>, region: &'a Region) -> Result<Self, Refusal> {
        let module = facts.module;
        let last = match region.end {
            End::Expression { statement, .. } => statement,
            End::Variables(_) => region.statements.last().copied().unwrap_or_default(),
        };
        let mut lines = TextRange::empty(last.start);
        if let Some(&first) = region.statements.first() {
            for &statement in region.statements.iter().chain([&last]) {
                whole_lines(module, statement)?;
            }
            let line_start = |offset| module.lines().line_start(offset);
            lines = TextRange::new(line_start(first.start), line_start(last.start));
        }
        let mut extraction = Self {
            facts,
            region,
            last,
            lines,
            parameters: Vec::new(),
            names: HashMap::default(),
            renamings: Vec::new(),
        };
        extraction.name_parameters();
        Ok(extraction)
    }

    fn name_parameters(&mut self) {
        let facts = self.facts;
        let mut taken = self.names_in_use();
        let mut reusable = self.names_of_own_variables();
        let inputs = self.region.inputs.iter();
        let last_uses: HashMap<_, _> = inputs
            .map(|input| (facts.text(input.range), input.range.end))
            .collect();
        // The parameter for each variable, and for each path that no call can have changed since.
        let mut variables = HashSet::default();
        let mut paths: HashMap<&str, String> = HashMap::default();
        for input in &self.region.inputs {
            let source = facts.text(input.range);
            if input.spelling == Spelling::Variable {
                self.names.insert(input.value, source.to_owned());
                if variables.insert(source) {
                    self.parameters.push((source.to_owned(), input));
                }
                continue;
            }
            let name = paths.get(source).cloned().unwrap_or_else(|| {
                let stem = parameter_stem(facts, input);
                // In `alpha = self.alpha.exp()`, the parameter can be called `alpha` too.
                let name = match reusable.remove(stem.as_str()) {
                    Some(assigned_at) if last_uses[source] <= assigned_at => stem,
                    _ => free_name(&stem, &mut taken),
                };
                self.parameters.push((name.clone(), input));
                name
            });
            if input.spelling == Spelling::Path {
                paths.insert(source, name.clone());
            } else if facts.flow.effects_within(input.range).next().is_some() {
                paths.clear();
            }
            self.names.insert(input.value, name.clone());
            self.renamings.push(Edit {
                range: with_parentheses(facts.module, input.range),
                text: name,
            });
        }
    }

    /// The variables that the region assigns and does not take, each with the end of its first
    /// assignment.
    fn names_of_own_variables(&self) -> HashMap<&'a str, usize> {
        let facts = self.facts;
        let mut names = HashMap::default();
        for &statement in self.region.statements.iter().rev() {
            let bound = facts
                .module
                .names_bound_within(facts.flow.function, statement);
            names.extend(bound.into_iter().map(|name| (name, statement.end)));
        }
        for input in &self.region.inputs {
            names.remove(facts.text(input.range));
        }
        names
    }

    /// The variables and the globals that the moved code names.
    fn names_in_use(&self) -> HashSet<String> {
        let module = self.facts.module;
        let inputs = self.region.inputs.iter();
        let replaced = inputs.filter(|input| input.spelling != Spelling::Variable);
        let blank = |input: &Input| Edit {
            range: input.range,
            text: " ".to_owned(),
        };
        let code = edited(module, self.region.range(), replaced.map(blank).collect());
        // A word after a dot is an attribute, and a word before `=` in a call is a keyword.
        let paths = code.split(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '.' | '='));
        let bound = module.names_bound_within(self.facts.flow.function, self.region.range());
        let read = paths.filter_map(|path| path.rsplit('=').next()?.split('.').next());
        // `float` is the only built-in that a region calls.
        let is_defined = |name| module.owner_of(self.facts.flow.function, name).is_some();
        let read = read.filter(|&name| is_defined(name) || name == "float");
        read.chain(bound).map(str::to_owned).collect()
    }

    fn header(&self, name: &str) -> String {
        let parameters = self.parameters.iter().map(|(name, _)| name.as_str());
        let parameters = parameters.collect_vec();
        let line = format!("def {name}({}):", parameters.join(", "));
        if LineWidth::of(self.facts.module).holds(&line) {
            return line;
        }
        let lines = parameters.iter().map(|name| format!("{INDENT}{name},\n"));
        format!("def {name}(\n{}):", lines.format(""))
    }

    fn body(&self) -> String {
        let outer = indentation(self.facts.module, self.last.start);
        let ending = match &self.region.end {
            End::Expression { range, .. } => match self.moved(*range) {
                result if has_bare_line_break(&result) => {
                    let inner = indentation(self.facts.module, range.start);
                    let step = if inner == outer {
                        indent_step(outer)
                    } else {
                        ""
                    };
                    format!("return (\n{inner}{step}{result}\n{outer})")
                }
                result => format!("return {result}"),
            },
            End::Variables(names) => {
                format!(
                    "{}\n{outer}return {}",
                    self.moved(self.last),
                    names.join(", ")
                )
            }
        };
        let code = format!("{}{outer}{ending}", self.moved(self.lines));
        let reindented = |line: &str| match line.strip_prefix(outer).unwrap_or(line) {
            blank if blank.trim().is_empty() => String::new(),
            line => format!("{INDENT}{line}"),
        };
        code.lines().map(reindented).join("\n")
    }

    /// The source in `range`, with parameters in the place of inputs.
    fn moved(&self, range: TextRange) -> String {
        let renamings = self.renamings.iter();
        let inside = renamings.filter(|edit| range.contains(edit.range));
        edited(self.facts.module, range, inside.cloned().collect())
    }

    /// The change that calls the function `name` in the place of the region. `further` is the source
    /// of the arguments that follow the inputs.
    fn call(&self, name: &str, further: &[String]) -> Change {
        let (range, head) = match &self.region.end {
            End::Expression { range, .. } => (
                with_parentheses(self.facts.module, *range),
                format!("{name}("),
            ),
            End::Variables(names) => (self.last, format!("{} = {name}(", names.join(", "))),
        };
        let [opening, separator, closing] = self.punctuation(range, &head, further);
        let mut edits = Vec::new();
        if self.lines.length() > 0 {
            edits.push(Edit {
                range: self.lines,
                text: String::new(),
            });
        }
        let mut start = range.start;
        let mut text = head + &opening;
        for (position, (_, input)) in self.parameters.iter().enumerate() {
            text += if position > 0 { &separator } else { "" };
            // A computed input stays untouched where it can, so that other fixes can edit it.
            if input.spelling == Spelling::Computed && self.region.statements.is_empty() {
                edits.push(Edit {
                    range: TextRange::new(start, input.range.start),
                    text: std::mem::take(&mut text),
                });
                start = input.range.end;
            } else {
                text += self.facts.text(input.range);
            }
        }
        for (position, argument) in further.iter().enumerate() {
            let is_first = position + self.parameters.len() == 0;
            text += if is_first { "" } else { &separator };
            text += argument;
        }
        // A mere insertion at the end would look like an edit of the code after the region.
        if start == range.end
            && let Some(last) = self.facts.text(range).chars().next_back()
        {
            start -= last.len_utf8();
            text.insert(0, last);
        }
        edits.push(Edit {
            range: TextRange::new(start, range.end),
            text: text + &closing + ")",
        });
        let mut change = Change::new(edits, Vec::new());
        change.removed.clone_from(&self.region.statements);
        change.relies_on = self.assignments_of_inputs();
        change
    }

    /// What goes before, between and after the arguments, for the call to fit its lines.
    fn punctuation(&self, range: TextRange, head: &str, further: &[String]) -> [String; 3] {
        let module = self.facts.module;
        let width = LineWidth::of(module);
        let arguments = self.parameters.iter();
        let arguments = arguments
            .map(|(_, input)| self.facts.text(input.range))
            .chain(further.iter().map(String::as_str))
            .join(", ");
        let outer = indentation(module, range.start);
        let inner = format!("{outer}{}", indent_step(outer));
        let new_line = |indentation: &str| format!("{}{indentation}", module.newline());
        if width.fits(range, &format!("{head}{arguments})")) {
            [String::new(), ", ".to_owned(), String::new()]
        } else if width.holds(&format!("{inner}{arguments}")) {
            [new_line(&inner), ", ".to_owned(), new_line(outer)]
        } else {
            let after_comma = |indentation| format!(",{}", new_line(indentation));
            [new_line(&inner), after_comma(&inner), after_comma(outer)]
        }
    }

    /// The statements that assign the variables which the call reads.
    fn assignments_of_inputs(&self) -> Vec<TextRange> {
        let flow = self.facts.flow;
        let inputs = self.region.inputs.iter();
        let reads = inputs.flat_map(|input| flow.reads_within(input.range));
        let statements = reads.filter_map(|read| flow.bindings[read.binding].statement);
        statements.unique().collect()
    }
}

/// `stem`, or else `stem` with a number. The name is then taken too.
fn free_name(stem: &str, taken: &mut HashSet<String>) -> String {
    let mut name = stem.to_owned();
    let mut count = 1;
    while !taken.insert(name.clone()) {
        count += 1;
        name = format!("{stem}_{count}");
    }
    name
}
