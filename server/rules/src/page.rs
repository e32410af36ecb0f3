//! A rule's page in the manual: its doc comment, and what follows from its properties.

use itertools::Itertools;

use crate::registry::{RULES, Raised, Rule};

const CODE_FENCE: &str = "```";

impl Rule {
    /// The first line of the rule's doc comment.
    pub fn summary(&self) -> &'static str {
        self.documentation.first().map_or("", |line| line.trim())
    }

    /// The page, in Markdown.
    pub fn page(&self) -> String {
        let mut page = format!("# {}\n\n{}", self.id, self.doc_comment());
        let facts = self.facts();
        if !facts.is_empty() {
            page += "\n## Use\n\n";
        }
        for fact in facts {
            page += &format!("- {fact}\n");
        }
        page
    }

    /// The code blocks of the page. The first shows what the rule finds, and each of the others
    /// shows that code after a fix.
    pub fn examples(&self) -> Vec<String> {
        self.doc_comment()
            .split(CODE_FENCE)
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix("python\n"))
            .map(str::to_owned)
            .collect()
    }

    fn doc_comment(&self) -> String {
        let mut text = String::new();
        for line in self.documentation {
            text += line.strip_prefix(' ').unwrap_or(line);
            text.push('\n');
        }
        text
    }

    fn facts(&self) -> Vec<String> {
        let mut facts = Vec::new();
        let mut state = |fact: &str| facts.push(fact.to_owned());
        if self.is_for_ascend {
            state("It applies only to the `ascend` target.");
        }
        match self.raised {
            Raised::Always | Raised::WithDiagnosis => {}
            Raised::WhereMeasured => {
                state("It is reported where the profile shows a cost, or when `select` names it.");
            }
            Raised::WhereHot => {
                state("It is reported from 0.1% of a step, or when `select` names it.")
            }
            Raised::WhereDominant => {
                state("It is reported from 10% of a step, or when `select` names it.");
            }
            Raised::WhereDiagnosed => state(&format!(
                "It is reported in the source where the profile shows `{}`, or when `select` \
                 names it.",
                self.causes().map(|check| check.id).join("` or `")
            )),
            Raised::OnRequest => state("It is reported only when `select` names it."),
        }
        if self.examples().len() > 1 {
            state(
                "The example shows the bare fix. A condition that nothing proves adds a guard, or \
                 makes it unsafe.",
            );
        }
        if !self.reads_source() {
            state("It needs a profile.");
        }
        if self.is_background {
            state("Reports for people only count it, unless `select` names it.");
        }
        let remedies = RULES.iter().filter(|rule| rule.is_remedy_for(self.id));
        let remedies = remedies.map(|rule| rule.id).sorted().join("`, `");
        if !remedies.is_empty() {
            state(&format!("Selecting it also runs `{remedies}`."));
        }
        if self.changes_results {
            state("Its fix changes results: `--fix` applies it only when `select` names it.");
        }
        if self.is_opt_in {
            state(
                "`--fix` applies its fix only with `--unsafe-fixes`, and when `select` names it.",
            );
        }
        if !self.aliases.is_empty() {
            state(&format!("Other names: `{}`.", self.aliases.join("`, `")));
        }
        facts
    }
}
