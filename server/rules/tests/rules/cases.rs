//! Each rule's cases, and the example on its page. tests/fixtures/README.md says what a case's name promises.

use hotfuse_rules::{Platform, RULES, Rule, Target};
use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{FunctionId, Module};

use crate::support::{TARGETS, findings, fixed, fixed_without_guards, fixture};

fn source_rules() -> impl Iterator<Item = &'static Rule> {
    // These edit a script's top level, and have their cases in tests/binary/setup.rs.
    const FOR_SCRIPTS: [&str; 4] = [
        "core-binding",
        "internal-format-off",
        "jit-compile-off",
        "set-num-threads",
    ];
    // This needs several ranks, and has its cases in tests/binary/advice.rs.
    const FOR_RANKS: &str = "missing-no-sync";
    // These change whole modules, and have their cases in modules.rs.
    const FOR_MODULES: [&str; 2] = ["channels-first-model", "uncompiled-block"];
    // These need allocations or a compile log, and have their cases in tests/fixtures/runs.
    const FOR_RUNS: [&str; 5] = [
        "graph-break",
        "held-through-backward",
        "kept-upcast",
        "recompile",
        "uncheckpointed-block",
    ];
    RULES.iter().filter(|rule| {
        rule.reads_source()
            && !FOR_RUNS.contains(&rule.id)
            && !FOR_MODULES.contains(&rule.id)
            && !FOR_SCRIPTS.contains(&rule.id)
            && rule.id != FOR_RANKS
            && !rule.id.starts_with("dump-args")
    })
}

fn targets(rule: &Rule) -> Vec<Target> {
    TARGETS
        .into_iter()
        .filter(|&target| target == Target::Ascend || !rule.is_for_ascend)
        .collect()
}

#[test]
fn every_case_gets_what_its_name_promises() {
    let mut broken = Vec::new();
    for (rule, target) in
        source_rules().flat_map(|rule| targets(rule).into_iter().map(move |target| (rule, target)))
    {
        let module = Module::parse(fixture(rule.id));
        let found = findings(&module, rule.id, Platform::current(target));
        let has_fixes = module.text().contains("def seen_")
            || found.iter().any(|finding| finding.fix().is_some());
        for statement in &module.function(FunctionId::MODULE).body {
            let StmtKind::Define(name) = &statement.kind else {
                continue;
            };
            let inside: Vec<_> = found
                .iter()
                .filter(|finding| statement.range.contains(finding.range))
                .collect();
            let name = name.to_lowercase();
            let is_fixed = inside.iter().any(|finding| finding.fix().is_some());
            let is_as_promised = match &name {
                name if name.starts_with('_') || name.contains("seen") => true,
                name if name.starts_with("miss")
                    || name.starts_with("ascend") && target != Target::Ascend =>
                {
                    inside.is_empty() || has_fixes && !is_fixed
                }
                name if name.starts_with("advice") => !inside.is_empty() && !is_fixed,
                _ => is_fixed,
            };
            let messages = || {
                inside
                    .iter()
                    .map(|finding| finding.message.to_string())
                    .collect::<Vec<_>>()
            };
            if !is_as_promised {
                broken.push(format!(
                    "{} on {target:?}, {name}: {:?}",
                    rule.id,
                    messages()
                ));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn all_rules_together_settle_and_keep_windows_line_ends() {
    let windows = |text: &str| text.replace('\n', "\r\n");
    for rule in source_rules() {
        let text = fixture(rule.id);
        let platform = Platform::current(Target::Ascend);
        assert_eq!(
            fixed(&windows(&text), "", platform),
            windows(&fixed(&text, "", platform))
        );
    }
}

/// What the examples on the pages take for granted.
const EXAMPLE_CLASS: &str = "\
import math, torch, torch_npu
import torch.nn.functional as F
class Example(torch.nn.Module):
    def __init__(self):
        self.norm, self.proj = torch.nn.LayerNorm(8), torch.nn.Linear(8, 8)
    def forward(self, x: torch.Tensor, y, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, q, k, v, d, cos, sin, mask, device):
";

fn in_example_class(code: &str) -> String {
    let indented = format!("\n{code}").replace('\n', "\n        ");
    format!("{EXAMPLE_CLASS}{indented}")
}

#[test]
fn the_pages_show_what_the_fixes_do() {
    let without_layout = |text: &str| text.split_whitespace().collect::<String>();
    let mut broken = Vec::new();
    for rule in RULES.iter() {
        let examples = rule.examples();
        for example in examples.iter().skip(1) {
            let target = if rule.is_for_ascend || example.contains("torch_npu.") {
                Target::Ascend
            } else {
                Target::Cuda
            };
            let before = in_example_class(&examples[0]);
            let after = in_example_class(example);
            let fixed = fixed_without_guards(&before, rule.id, Platform::current(target));
            if without_layout(&fixed) != without_layout(&after) {
                broken.push(format!("{}: {}", rule.id, &fixed[EXAMPLE_CLASS.len()..]));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
