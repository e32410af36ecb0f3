//! The rules that a project can run, with their documentation.

use hotfuse_rules::RuleSet;
use hotfuse_workspace::{Project, Settings};
use serde::Serialize;

use crate::error::Error;

#[derive(Debug, Serialize)]
pub struct RulePage {
    pub id: String,
    /// A one-line summary of the rule.
    pub summary: String,
    /// The whole page, in Markdown.
    pub page: String,
}

impl RulePage {
    /// The built-in rules, and those that the project in the current folder defines.
    pub fn all() -> Result<Vec<Self>, Error> {
        let rules = current_rules()?;
        Ok(rules.ids().filter_map(|id| Self::new(&rules, id)).collect())
    }

    pub fn find(id: &str) -> Result<Self, Error> {
        Self::new(&current_rules()?, id).ok_or_else(|| Error::UnknownRule(id.to_owned()))
    }

    fn new(rules: &RuleSet, id: &str) -> Option<Self> {
        let (summary, page) = rules.documentation(id)?;
        Some(Self {
            id: id.to_owned(),
            summary,
            page,
        })
    }
}

fn current_rules() -> Result<RuleSet, Error> {
    Ok(Project::around(&[], Settings::default())?.settings.rules())
}
