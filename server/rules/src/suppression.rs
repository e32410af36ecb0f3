//! The comment `# hotfuse: ignore[rule]`, which silences a finding.

use hotfuse_syntax::{Module, TextRange};

use crate::finding::Finding;
use crate::rule_set::is_name_of;

/// Whether an `ignore` comment silences `finding`. The comment may stand on any line of the
/// finding, alone on the line above the finding, or on the `def` of the finding's function.
pub(crate) fn is_suppressed(module: &Module, finding: &Finding) -> bool {
    let lines = module.full_lines(finding.range);
    let above = module.full_lines(TextRange::empty(lines.start.saturating_sub(1)));
    let header = module.function(finding.function).header;
    let places = [
        Some(lines),
        module.text()[above]
            .trim_start()
            .starts_with('#')
            .then_some(above),
        (header.length() > 0).then(|| module.full_lines(header)),
    ];
    let mut comments = places
        .into_iter()
        .flatten()
        .flat_map(|place| module.comments(place));
    comments.any(|comment| silences(&module.text()[comment], &finding.rule))
}

/// One comment may hold the directives of several tools, each after its own `#`.
fn silences(comment: &str, rule_id: &str) -> bool {
    comment.split('#').filter_map(after_directive).any(|rest| {
        let Some(list) = rest.trim_start().strip_prefix('[') else {
            // Without a list, the directive silences every rule, and may be followed by a reason.
            return rest.is_empty() || rest.starts_with(' ');
        };
        let names = list.split(']').next().unwrap_or_default();
        names
            .split(',')
            .any(|name| is_name_of(name.trim(), rule_id))
    })
}

/// The text after `hotfuse: ignore`, if `part` begins with that.
fn after_directive(part: &str) -> Option<&str> {
    let command = part.trim().strip_prefix("hotfuse:")?;
    command.trim_start().strip_prefix("ignore")
}
