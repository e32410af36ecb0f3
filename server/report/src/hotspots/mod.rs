//! The hotspots as text, as JSON, as a page, and as trees for an editor.

mod html;
mod json;
mod memory_chart;
mod memory_text;
mod text;
mod trees;

use hotfuse_attribution::Sharer;
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::hotspots::{HotFile, Hotspots};
use hotfuse_profile::Nanos;
use hotfuse_syntax::TextRange;

pub use self::html::html;
pub use self::json::json;
pub use self::memory_text::holders;
pub use self::text::text;
pub use self::trees::{CostFigures, HotspotRow, HotspotTrees, Locator, expression_name};
use crate::short_path;

/// The file and the line of a range, such as `model.py:12`.
pub fn place_name(file: &HotFile<'_>, range: TextRange) -> String {
    format!(
        "{}:{}",
        short_path(&file.name),
        file.module.shown_line(range.start)
    )
}

fn sharer_name(hotspots: &Hotspots<'_>, sharer: &Sharer) -> String {
    format!(
        "{}:{}",
        short_path(&hotspots.files[sharer.file_idx].name),
        sharer.line
    )
}

/// The profile's totals, in sentences.
fn totals_in_words(hotspots: &Hotspots<'_>) -> Vec<String> {
    let totals = hotspots.totals();
    let whole = totals.whole;
    let per_step = |time| format!("{} {}", totals.per_step(time), totals.period());

    let kernels = if totals.has_kernels {
        format!("Kernels: {}.", totals.count_per_step(whole.n_kernels))
    } else {
        "The profile has no kernels, so this is the operators' host time.".to_owned()
    };
    let mut lines = vec![format!(
        "Compute time: {}. {kernels}",
        per_step(whole.compute())
    )];
    if whole.communication > Nanos::ZERO {
        lines.push(format!(
            "Communication, counted apart: {}.",
            per_step(whole.communication)
        ));
    }
    if whole.copy > Nanos::ZERO {
        lines.push(format!("Copies, counted apart: {}.", per_step(whole.copy)));
    }
    let backlog = totals.backlog.total();
    if backlog > Nanos::ZERO {
        lines.push(format!(
            "Launched before the first step, and left out: {backlog}."
        ));
    }
    lines.push(format!(
        "Unplaced: {}.",
        totals.describe(&hotspots.attribution.unplaced_cost())
    ));
    if whole.n_ai_cpu_kernels > 0 {
        let count = totals.count_per_step(whole.n_ai_cpu_kernels);
        lines.push(format!(
            "Kernels on the AI CPU: {count} {}.",
            totals.period()
        ));
    }
    lines
}
