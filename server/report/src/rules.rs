//! The list of rules.

use hotfuse_engine::rules::RulePage;
use serde::Serialize;

use crate::{json_document, printable};

/// One line for each rule.
pub fn text(rules: &[RulePage]) -> String {
    let width = rules.iter().map(|rule| rule.id.len()).max().unwrap_or(0);
    rules
        .iter()
        .map(|rule| format!("{:width$}  {}\n", rule.id, printable(&rule.summary)))
        .collect()
}

pub fn json(rules: &[RulePage]) -> String {
    #[derive(Serialize)]
    struct RulesJson<'a> {
        rules: &'a [RulePage],
    }
    json_document(&RulesJson { rules })
}
