//! Hovers, inlay hints and code lenses.

use hotfuse_engine::editor::{Analysis, GoToHotspotArgs, HotFunction, LineCost};
use hotfuse_report::editor::{Format, hint_label, hint_tooltip, hover_text, lens_title};
use tower_lsp::lsp_types::{
    CodeLens, Hover, HoverContents, InlayHint, MarkupContent, MarkupKind, Position, Range,
};

use crate::features::Features;
use crate::protocol::Command;
use crate::{from_proto, to_proto};

/// A hover for the expression or function under the pointer: the operators run, and their cost.
pub(crate) fn hover(analysis: &Analysis, position: Position, format: Format) -> Option<Hover> {
    let hovered = analysis.hovered(from_proto::position(position))?;
    let content = MarkupContent {
        kind: match format {
            Format::Markdown => MarkupKind::Markdown,
            Format::Plain => MarkupKind::PlainText,
        },
        value: hover_text(&hovered, format),
    };
    Some(Hover {
        contents: HoverContents::Markup(content),
        range: hovered.range.map(to_proto::range),
    })
}

/// The cost of each hot line in `range`.
pub(crate) fn hints(analysis: &Analysis, range: Range, features: Features) -> Vec<InlayHint> {
    let lines = if features.extensions.code_lenses {
        analysis.line_costs()
    } else {
        analysis.line_and_function_costs()
    };
    lines
        .iter()
        .filter(|line| (range.start.line..=range.end.line).contains(&line.position.line))
        .map(hint)
        .collect()
}

fn hint(line: &LineCost) -> InlayHint {
    InlayHint {
        position: to_proto::position(line.position),
        label: hint_label(line).into(),
        tooltip: Some(hint_tooltip(line).into()),
        padding_left: Some(true),
        padding_right: None,
        kind: None,
        text_edits: None,
        data: None,
    }
}

/// One lens for each hot function. Clicking a lens leads to the function's hottest expression.
pub(crate) fn lenses(analysis: &Analysis) -> Vec<CodeLens> {
    let lens = |function: &HotFunction| {
        let arguments = GoToHotspotArgs {
            range: Some(function.hottest_expression),
            step: Some(0),
        };
        CodeLens {
            range: to_proto::range(function.header),
            command: Some(Command::GoToHotspot.link(
                lens_title(function),
                &analysis.uri,
                arguments,
            )),
            data: None,
        }
    };
    analysis.hot_functions().iter().map(lens).collect()
}
