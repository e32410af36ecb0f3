//! `# hotfuse: ignore[rule]`.

use hotfuse_syntax::{Module, TextRange};

use crate::finding::Finding;
use crate::registry::is_name_of;

/// The comment counts on any line of the finding, alone on the line above, or on its function's `def`.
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

fn silences(comment: &str, rule_id: &str) -> bool {
    comment.split('#').any(|part| {
        let directive = part
            .trim()
            .strip_prefix("hotfuse:")
            .and_then(|rest| rest.trim_start().strip_prefix("ignore"));
        directive.is_some_and(|rest| match rest.trim_start().strip_prefix('[') {
            Some(list) => list
                .split(']')
                .next()
                .unwrap_or_default()
                .split(',')
                .any(|id| is_name_of(id.trim(), rule_id)),
            None => rest.is_empty() || rest.starts_with(' '),
        })
    })
}
