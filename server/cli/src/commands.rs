//! The commands that only read a project, or fix its source. Each passes its arguments to the
//! engine, and prints the report that the user asked for.

use std::mem::ManuallyDrop;
use std::path::Path;

use hotfuse_engine::check::Mode;
use hotfuse_engine::compare::Gate;
use hotfuse_engine::hotspots::HotspotResults;
use hotfuse_engine::rules::RulePage;
use hotfuse_engine::sequences::kernel_sequences;
use hotfuse_engine::shapes::write_shapes;
use hotfuse_engine::{ProjectFiles, Settings};
use hotfuse_report as report;
use tracing::info_span;

use crate::Exit;
use crate::args::{
    CheckArgs, CheckFormat, CompareArgs, Format, HotspotsArgs, Inputs, PageFormat, RulesArgs,
    ShapesArgs,
};
use crate::output::{Failure, eprint_error, eprint_labelled, print_exact, print_styled};
use crate::terminal::Terminal;

pub(crate) fn check(args: &CheckArgs) -> Result<Exit, Failure> {
    let files = ProjectFiles::open(&args.inputs.paths, args.settings(), &Terminal)?;
    // The process ends next, and freeing the syntax trees of a large project would take a second.
    let results = ManuallyDrop::new(hotfuse_engine::check::check(
        &files,
        args.mode(),
        &Terminal,
    )?);
    for error in &results.errors {
        eprint_error(error);
    }
    let _span = info_span!("report").entered();
    match args.format {
        CheckFormat::Text if results.mode == Mode::Diff => {
            print_exact(&report::check::diff(&results))?;
            eprint_labelled("note", report::check::summary(&results));
        }
        CheckFormat::Text => print_styled(&report::check::text(&results))?,
        CheckFormat::Json => print_exact(&report::check::json(&results))?,
        CheckFormat::Sarif => print_exact(&report::check::sarif(&results))?,
        CheckFormat::Github => print_exact(&report::check::github(&results))?,
    }
    if !results.errors.is_empty() {
        Ok(Exit::Failed)
    } else if results.has_findings() {
        Ok(Exit::FindingsRemain)
    } else {
        Ok(Exit::Done)
    }
}

pub(crate) fn hotspots(args: &HotspotsArgs) -> Result<Exit, Failure> {
    let files = ProjectFiles::open(&args.inputs.paths, args.settings(), &Terminal)?;
    let profile = files.load_profile(&Terminal)?;
    let results = HotspotResults::new(&files.project, &profile)?;
    let _span = info_span!("report").entered();
    print_exact(&match args.format {
        PageFormat::Text => report::hotspots::text(&results, args.top),
        PageFormat::Json => report::hotspots::json(&results),
        PageFormat::Html => report::hotspots::html(&results),
    })?;
    Ok(Exit::Done)
}

pub(crate) fn compare(args: CompareArgs) -> Result<Exit, Failure> {
    let settings = Settings {
        rank: args.rank,
        ..Settings::default()
    };
    let files = ProjectFiles::open(&args.paths, settings, &Terminal)?;
    let profiles = [args.before, args.after];
    let comparison = hotfuse_engine::compare::compare(&files, profiles, Path::new("."), &Terminal)?;
    for warning in report::compare::warnings(&comparison) {
        eprint_labelled("warning", warning);
    }
    let _span = info_span!("report").entered();
    print_exact(&match args.format {
        PageFormat::Text => report::compare::text(&comparison, args.top),
        PageFormat::Json => report::compare::json(&comparison),
        PageFormat::Html => report::compare::html(&comparison),
    })?;
    let Some(limit) = args.fail_above else {
        return Ok(Exit::Done);
    };
    match comparison.gate(limit) {
        Gate::Passed => Ok(Exit::Done),
        Gate::CannotTell => {
            eprint_labelled("warning", report::compare::gate_undecided(&comparison));
            Ok(Exit::Done)
        }
        Gate::Failed(totals) => {
            eprint_labelled("error", report::compare::gate_failure(&totals, limit));
            Ok(Exit::FindingsRemain)
        }
    }
}

pub(crate) fn sequences(inputs: &Inputs) -> Result<Exit, Failure> {
    let files = ProjectFiles::open(&inputs.paths, inputs.settings(), &Terminal)?;
    let profile = files.load_whole_profile(&Terminal)?;
    print_exact(&report::sequences::csv(&kernel_sequences(&profile))?)?;
    Ok(Exit::Done)
}

pub(crate) fn shapes(args: &ShapesArgs) -> Result<Exit, Failure> {
    let n_operators = write_shapes(args.choice.settings(), &args.out, &Terminal)?;
    print_exact(&report::shapes::text(n_operators, &args.out))?;
    Ok(Exit::Done)
}

pub(crate) fn rules(args: &RulesArgs) -> Result<Exit, Failure> {
    print_exact(&match (&args.rule, args.format) {
        (Some(id), Format::Text) => RulePage::find(id)?.page,
        (Some(id), Format::Json) => report::json_document(&RulePage::find(id)?),
        (None, Format::Text) => report::rules::text(&RulePage::all()?),
        (None, Format::Json) => report::rules::json(&RulePage::all()?),
    })?;
    Ok(Exit::Done)
}
