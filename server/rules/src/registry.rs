//! The table of rules.

use crate::body::Body;
use crate::check::Report;
use crate::rules;

pub const RULES: &[Rule] = &[rules::unfused_rms_norm::RULE];

#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    /// The lines of its doc comment.
    pub(crate) documentation: &'static [&'static str],
    /// One of these occurs in any file where it can match, which spares most files the analysis.
    pub(crate) keywords: &'static [&'static str],
    pub(crate) check: fn(&Body<'_>) -> Vec<Report>,
}

impl Rule {
    pub fn with_id(id: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.id == id)
    }

    pub fn summary(&self) -> &'static str {
        self.documentation.first().map_or("", |line| line.trim())
    }

    /// In Markdown.
    pub fn page(&self) -> String {
        let lines = self.documentation.iter().map(|line| line.strip_prefix(' ').unwrap_or(line));
        lines.fold(format!("# {}\n\n", self.id), |page, line| page + line + "\n")
    }
}

/// Defines `RULE`, whose doc comment is also its page for users.
macro_rules! rule {
    ($(#[doc = $line:literal])+ id: $id:literal, keywords: $keywords:expr, check: $check:path $(,)?) => {
        $(#[doc = $line])+
        pub(crate) const RULE: $crate::registry::Rule =
            $crate::registry::Rule { id: $id, documentation: &[$($line),+], keywords: &$keywords, check: $check };
    };
}
pub(crate) use rule;
