//! `hotfuse rules`.

use hotfuse_workspace::{Project, Settings};
use serde_json::{Value, json};

use crate::args::{Format, RulesArgs};
use crate::json;
use crate::output::{Failure, print_exact, printable};

pub(crate) fn run(args: &RulesArgs) -> Result<(), Failure> {
    let rules = Project::around(&[], Settings::default())?.settings.rules();
    let described = |id: &str| {
        rules
            .documentation(id)
            .map(|(summary, page)| (id.to_owned(), summary, page))
            .ok_or_else(|| Failure::UnknownRule(id.to_owned()))
    };
    let as_json = |(id, summary, page)| json!({ "id": id, "summary": summary, "page": page });
    let all = || rules.ids().flat_map(described);
    let width = rules.ids().map(str::len).max().unwrap_or(0);
    let text = match (args.format, &args.rule) {
        (Format::Text, Some(id)) => described(id)?.2,
        (Format::Text, None) => all()
            .map(|(id, summary, _)| format!("{id:width$}  {}\n", printable(&summary)))
            .collect(),
        (Format::Json, Some(id)) => json::document(&as_json(described(id)?)),
        (Format::Json, None) => {
            json::document(&json!({ "rules": all().map(as_json).collect::<Value>() }))
        }
    };
    Ok(print_exact(&text)?)
}
