//! `hotfuse rules`.

use hotfuse_workspace::rules::{RULES, Rule};
use serde_json::{Value, json};

use crate::args::{Format, RulesArgs};
use crate::json;
use crate::output::{Failure, print_exact};

pub(crate) fn run(args: &RulesArgs) -> Result<(), Failure> {
    let as_json = |rule: &Rule| json!({ "id": rule.id, "summary": rule.summary(), "page": rule.page() });
    let width = RULES.iter().map(|rule| rule.id.len()).max().unwrap_or(0);
    let text = match (args.format, args.rule) {
        (Format::Text, Some(rule)) => rule.page(),
        (Format::Text, None) => {
            RULES.iter().map(|rule| format!("{:width$}  {}\n", rule.id, rule.summary())).collect()
        }
        (Format::Json, Some(rule)) => json::document(&as_json(rule)),
        (Format::Json, None) => {
            json::document(&json!({ "rules": RULES.iter().map(as_json).collect::<Value>() }))
        }
    };
    Ok(print_exact(&text)?)
}
