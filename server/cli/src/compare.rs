//! `hotfuse compare`.

use std::path::{Path, PathBuf};

use hotfuse_experiment::{Comparison, Gate, Row, load_pair};
use hotfuse_workspace::{Settings, absolute};
use itertools::Itertools;

use crate::args::HotspotsFormat;
use crate::load::{Workspace, reading};
use crate::output::{Failure, print_exact, printable, tell};
use crate::table::{Table, abridged};
use crate::{Outcome, json};

const CODE_WIDTH: usize = 56;

#[derive(clap::Args)]
pub(crate) struct CompareArgs {
    /// The earlier profile [default: the second newest]
    before: Option<PathBuf>,
    /// The later profile [default: the newest]
    after: Option<PathBuf>,
    /// Python files, or folders to search for them [default: this folder, and the installed code that ran]
    paths: Vec<PathBuf>,
    /// The rank to compare [default: the first that both have]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Exit with 1 if step time or compute time rose by more than this, and by more than its noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// How many rows each table of the text report has
    #[arg(long, value_name = "N", default_value_t = 15)]
    top: usize,
    #[arg(long, default_value = "text")]
    format: HotspotsFormat,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent: &f64| percent.is_finite())
        .ok_or("not a number")
}

pub(crate) fn run(args: CompareArgs) -> Result<Outcome, Failure> {
    let workspace = Workspace::open(
        &args.paths,
        Settings {
            rank: args.rank,
            ..Settings::default()
        },
    )?;
    let runs =
        reading(|monitor| load_pair(&workspace.project, [args.before, args.after], monitor))?;
    let files = runs.each_ref().map(|run| workspace.files_for(run));
    let here = absolute(Path::new("."));
    let comparison = Comparison::new(runs.each_ref(), files, &here);
    comparison
        .obstacles
        .iter()
        .chain(&comparison.warnings)
        .for_each(|warning| tell("warning", warning));
    print_exact(&match args.format {
        HotspotsFormat::Text => text(&comparison, args.top, &here),
        HotspotsFormat::Json => json::document(&comparison.json()),
        HotspotsFormat::Html => comparison.html(),
    })?;
    let Some(limit) = args.fail_above else {
        return Ok(Outcome::Done);
    };
    match comparison.gate(limit) {
        Gate::Passed => {}
        Gate::CannotTell(reason) => tell("warning", format!("--fail-above cannot tell: {reason}")),
        Gate::Failed(figures) => {
            tell(
                "error",
                format!("{figures}, and --fail-above allows {limit}%"),
            );
            return Ok(Outcome::FindingsRemain);
        }
    }
    Ok(Outcome::Done)
}

fn text(comparison: &Comparison, n_rows: usize, here: &Path) -> String {
    let table = |title: &str, rows: &[&Row]| {
        let mut table = Table::new(
            &["change", "spread", "before", "after", "calls"],
            &["", "place", "function", "code", "operator"],
        );
        for row in rows {
            let function = if row.code.is_empty() {
                row.function.clone()
            } else {
                String::new()
            };
            let texts = [
                row.fate().to_owned(),
                row.place(),
                function,
                abridged(&row.code, CODE_WIDTH),
                abridged(&row.op, CODE_WIDTH),
            ];
            table.push(row.figures().into_iter().chain(texts));
        }
        table.render(&format!(
            "{title} with other calls, or a time beyond noise, {}; regressions first",
            comparison.period()
        ))
    };
    let heads = ["Before:", "After: "]
        .iter()
        .zip(&comparison.sides)
        .map(|(title, side)| {
            let name = side.name.strip_prefix(here).unwrap_or(&side.name);
            printable(&format!(
                "{title} {} ({})",
                name.display(),
                side.description
            ))
        });
    let [operators, functions, sites] = comparison.largest_changes(n_rows);
    let tables = [
        table("Functions", &functions),
        table("Operators", &operators),
        table("Sites", &sites),
    ];
    let opening = heads.chain(comparison.summary()).join("\n");
    format!(
        "{opening}\n{}\n{}\n",
        tables.concat(),
        printable(&comparison.conclusion())
    )
}
