//! Rules that a team writes without Rust: a tree-sitter query, a message and a replacement.

mod template;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hotfuse_rewrite::{Change, Importer, Refusal};
use hotfuse_semantic::flow::Flow;
use hotfuse_syntax::{Edit, Module, Pattern, Precedence, TextRange, apply_edits};
use itertools::Itertools;
use serde::Deserialize;

use self::template::Template;
use crate::check::Context;
use crate::finding::{Applicability, Finding, Fix, FixId, Message, Note, Subject, WhichFix};
use crate::function::FunctionModel;
use crate::matches::Match;
use crate::measure::measure;
use crate::platform::Target;
use crate::registry::{RULES, Rule};

/// The capture that is reported and replaced.
const MATCH: &str = "match";

/// The range of each capture of one match, by the capture's name.
type Captures<'a> = BTreeMap<&'a str, TextRange>;

/// A rule as the settings give it.
#[derive(Clone, Debug, PartialEq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CustomRuleSpec {
    pub id: String,
    pub query: String,
    message: String,
    replacement: Option<String>,
    /// Modules that the replacement uses: `ops`, or `mylib.ops as ops`.
    #[serde(default)]
    imports: Vec<String>,
    #[serde(default)]
    safe: bool,
    target: Option<Target>,
}

#[derive(Clone, Debug)]
pub struct CustomRule {
    spec: CustomRuleSpec,
    pattern: Arc<Pattern>,
}

impl PartialEq for CustomRule {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

impl Hash for CustomRule {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.spec.hash(hasher);
    }
}

impl CustomRule {
    pub fn new(spec: CustomRuleSpec) -> Result<Self, String> {
        let invalid = |cause: String| format!("rule `{}`: {cause}", spec.id);
        let is_plain = |character: char| character.is_alphanumeric() || "-_./".contains(character);
        if spec.id.is_empty() || !spec.id.chars().all(is_plain) || Rule::with_id(&spec.id).is_some()
        {
            return Err(invalid(
                "the id must be of letters, digits and dashes, and not that of a built-in rule"
                    .to_owned(),
            ));
        }
        let pattern = Pattern::new(&spec.query).map_err(invalid)?;
        let templates = spec.replacement.iter().chain([&spec.message]);
        let used = templates.flat_map(|template| Template(template).placeholders());
        for name in used.map(|(name, _)| name).chain([MATCH]) {
            if !pattern.capture_names().contains(&name) {
                return Err(invalid(format!("the query captures no `@{name}`")));
            }
        }
        Ok(Self {
            pattern: Arc::new(pattern),
            spec,
        })
    }

    pub fn id(&self) -> &str {
        &self.spec.id
    }

    pub fn summary(&self) -> &str {
        self.spec.message.lines().next().unwrap_or_default()
    }

    /// The rule's page, in Markdown.
    pub fn page(&self) -> String {
        let block = |title: &str, text: &str| {
            text.trim()
                .lines()
                .fold(format!("\n{title}:\n\n"), |block, line| {
                    format!("{block}    {line}\n")
                })
        };
        let replacement = self
            .spec
            .replacement
            .as_ref()
            .map(|code| block("Replacement", code))
            .unwrap_or_default();
        format!(
            "# {}\n\nA rule from this project's settings.\n{}{}{replacement}",
            self.id(),
            block("Message", &self.spec.message),
            block("Query", &self.spec.query)
        )
    }

    pub(crate) fn check(&self, context: &Context<'_>) -> Vec<Finding> {
        if self
            .spec
            .target
            .is_some_and(|target| target != context.platform.target)
        {
            return Vec::new();
        }
        let matches = self
            .pattern
            .matches(context.module)
            .into_iter()
            .filter(|captures| captures.contains_key(MATCH));
        matches
            .unique_by(|captures| captures[MATCH])
            .map(|captures| self.finding(context, &captures))
            .collect()
    }

    fn finding(&self, context: &Context<'_>, captures: &Captures<'_>) -> Finding {
        let module = context.module;
        let range = captures[MATCH];
        let function = module.function_at(range);
        let flow = Flow::new(module, function);
        let model = FunctionModel::new(
            module,
            context.project,
            &flow,
            context.platform,
            context.measurements.and_then(|found| found.costs()),
        );
        let measured = measure(context.measurements, &model, &Match::new("", &[]).at(range));
        let change = self
            .spec
            .replacement
            .as_ref()
            .map(|template| self.change(module, template, captures));
        let applicability = if self.spec.safe {
            Applicability::Safe
        } else {
            Applicability::Unsafe
        };
        let note = match &change {
            Some(Err(reason)) => Some(Note::NoFix(reason.clone())),
            Some(Ok(_)) if !self.spec.safe => Some(Note::Risk {
                fix: WhichFix::First,
                applicability,
                open_conditions: vec!["it computes the same".to_owned()],
            }),
            _ => None,
        };
        let message = Template(&self.spec.message).text(module, captures);
        Finding {
            rule: self.spec.id.clone(),
            range,
            function,
            severity: measured.severity,
            message: Message {
                subject: Subject::named(message.trim().trim_end_matches('.')),
                measurement: measured.measurement,
                notes: note.into_iter().collect(),
            },
            cost: measured.cost,
            stake: measured.cost.map(|cost| cost.weight()).unwrap_or_default(),
            freed_bytes: 0,
            measured_ranges: measured.ranges,
            fixes: change
                .into_iter()
                .flatten()
                .map(|change| {
                    let id = FixId::new(module, function, &change.edits);
                    Fix::new(id, format!("Apply {}", self.id()), applicability, change)
                })
                .collect(),
            is_outdated: false,
            withheld: None,
            verdict: None,
            diagnosis: None,
            remedy: None,
            precedence: RULES.len(),
        }
    }

    /// The edit that replaces one match. The edit is refused if the query would match the same code
    /// again, so that fixing would never end, or if the result would not parse.
    fn change(
        &self,
        module: &Module,
        template: &str,
        captures: &Captures<'_>,
    ) -> Result<Change, Refusal> {
        let range = captures[MATCH];
        let mut importer =
            Importer::outside_project(module, module.function_at(range), range.start);
        for import in &self.spec.imports {
            let import = import.trim().trim_start_matches("import ");
            let (package, name) = import.split_once(" as ").unwrap_or((import, import));
            if !importer.bind(name.trim(), package.trim()) {
                return Err(format!("`{name}` means something else here"));
            }
        }
        let code = Template(template.trim()).code(module, captures);
        // The code around the match may bind more tightly than the replacement does.
        let text = if module.is_operand(range) && !is_atom(&code) {
            format!("({code})")
        } else {
            code
        };
        let change = Change::new(vec![Edit { range, text }], importer.edits);
        let fixed = Module::parse(apply_edits(module.text(), &change.edits));
        let start = range.start;
        let matches_again = |again: &Captures<'_>| {
            again.get(MATCH).is_some_and(|again| {
                again.start >= start
                    && again.end <= start + change.edits[0].text.len()
                    && fixed.text()[*again] == module.text()[range]
            })
        };
        if module.syntax_error().or(fixed.syntax_error()).is_some() {
            Err("the result would have a syntax error".to_owned())
        } else if self.pattern.matches(&fixed).iter().any(matches_again) {
            Err("the replacement still holds the code that the query matches".to_owned())
        } else {
            Ok(change)
        }
    }
}

/// Whether the expression `code` binds as tightly as a name does.
fn is_atom(code: &str) -> bool {
    let range = TextRange::new(0, code.len());
    Module::parse(code.to_owned()).precedence(range) == Precedence::Atom
}
