//! The short texts in the editor: inlay hints, code lenses and the titles of quick fixes.

use hotfuse_attribution::{Cost, Freshness, Scale, Totals};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::editor::{FixAction, HotFunction, LineCost, LineScope, QuickFix};
use hotfuse_patch::PATCH_MODULE;
use hotfuse_rules::Applicability;

use crate::memory;

/// The text at the end of a hot line. `Σ` marks a cost that includes what the code calls.
pub fn hint_label(line: &LineCost) -> String {
    let figure = match line.scale {
        Scale::Time(totals) => figure(totals, &line.cost),
        Scale::Memory { peak } => memory::figure(&line.cost.memory, peak),
    };
    match line.scope {
        LineScope::Line => figure,
        LineScope::Function(Freshness::Stale) => format!("Σ {figure} (stale)"),
        LineScope::LineAndCallees | LineScope::Function(_) => format!("Σ {figure}"),
    }
}

pub fn hint_tooltip(line: &LineCost) -> String {
    let scope = match line.scope {
        LineScope::Line => "This line",
        LineScope::LineAndCallees => "This line and what it calls",
        LineScope::Function(_) => "This function and what it calls",
    };
    let figures = match line.scale {
        Scale::Time(totals) => totals.describe(&line.cost),
        Scale::Memory { peak } => memory::describe(&line.cost.memory, peak).unwrap_or_default(),
    };
    format!("{scope}: {figures}")
}

/// Formats the compute time and its share. Copying time and the device's idle time are each added
/// if they exceed the compute time.
fn figure(totals: Totals, cost: &Cost) -> String {
    let mut figure = format!(
        "{} · {}",
        totals.per_step(cost.compute()),
        totals.percent(cost)
    );
    for (name, time) in [("copying", cost.copy), ("idle", cost.idle)] {
        if time > cost.compute() {
            figure += &format!(" + {} {name}", totals.per_step(time));
        }
    }
    figure
}

/// The title of a function's code lens, such as `7.45 ms per step · 7.5% · 1 fix`.
pub fn lens_title(function: &HotFunction) -> String {
    let cost = &function.cost;
    let figure = match function.scale {
        Scale::Time(totals) => {
            let time = totals.per_step(cost.compute());
            format!("{time} {} · {}", totals.period(), totals.percent(cost))
        }
        Scale::Memory { peak } => memory::figure(&cost.memory, peak),
    };
    let remark = match function.freshness {
        Freshness::Current => "",
        Freshness::Edited => " before your edit",
        Freshness::Stale => " (stale)",
    };
    let fixes = match function.n_fixes {
        0 => String::new(),
        1 => " · 1 fix".to_owned(),
        n_fixes => format!(" · {n_fixes} fixes"),
    };
    format!("{figure}{remark}{fixes}")
}

/// What the fix does, where it is made if that is not obvious, and its risk.
pub fn quick_fix_title(fix: &QuickFix) -> String {
    let place = match fix.action {
        FixAction::Edit(_) => String::new(),
        FixAction::EditInstalled(_) => ", in the installed file, until its next upgrade".to_owned(),
        FixAction::WritePatch(_) => format!(", in {PATCH_MODULE}.py"),
    };
    let risk = match fix.applicability {
        Applicability::Safe => "",
        Applicability::Unsafe => " (unsafe: see what to check)",
        Applicability::ChangesResults => " (changes results)",
    };
    format!("{}{place}{risk}", fix.title)
}
