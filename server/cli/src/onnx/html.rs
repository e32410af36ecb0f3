//! The tuning as one self-contained page, without a script.

use hotfuse_workspace::onnx::Item;
use hotfuse_workspace::onnx::graph::{Change, Model, escaped};
use itertools::Itertools;

use crate::onnx::{Report, balance, level, micros, status};

const STYLES: [&str; 2] = [include_str!("base.css"), include_str!("page.css")];
/// A browser is too slow with more.
const MAX_DRAWN_NODES: usize = 10_000;

pub(super) fn page(report: &Report<'_>) -> String {
    let tuning = report.tuning;
    // Only the name: a page gets passed around, and a path tells of its machine.
    let title = escaped(
        &tuning
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy(),
    );
    let overview = report
        .overview()
        .iter()
        .map(|line| format!("<li>{}</li>", escaped(line)))
        .join("");
    let findings = report.findings().into_iter().map(finding).join("\n");
    let matched = |item: &Item| {
        let link = format!(r##"<a href="#{0}">{0}</a>"##, item.pass.name);
        let cost = item.cost_us.map(micros);
        let risk = item.pass.is_lossy.then(|| "lossy".to_owned());
        let count = item.changes.len().to_string();
        [
            link,
            level(item),
            count,
            balance(item),
            cost.unwrap_or_default(),
            escaped(&status(item)),
            risk.unwrap_or_default(),
        ]
    };
    let matched = report.findings().into_iter().map(matched).collect_vec();
    let other = |item: &Item| {
        [
            item.pass.name,
            &level(item),
            &status(item),
            item.pass.summary,
        ]
        .map(escaped)
    };
    let dearest = report
        .dearest()
        .into_iter()
        .map(|row| row.map(|cell| escaped(&cell)))
        .collect_vec();
    let dearest = match &dearest[..] {
        [] => String::new(),
        rows => {
            format!(
                "<h2>Dearest nodes</h2>{}",
                table("dearest", ["Time", "Share", "Operator", "Node"], rows)
            )
        }
    };
    let changed = tuning.changed_origins();
    let whole = |heading, model: &Model| match model.n_nodes() {
        ..=MAX_DRAWN_NODES => format!("<div>{}</div>", model.sketch(&changed).svg(heading)),
        count => {
            format!(
                "<p>{count} nodes are too many to draw here; <code>--format dot</code> exports them.</p>"
            )
        }
    };
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title} - hotfuse</title>
<style>{styles}</style>
</head>
<body>
<h1>{title}</h1>
<ul id="overview">{overview}</ul>
{dearest}
<h2>Passes that matched</h2>
{matched}
<details id="whole"><summary><b>The whole graph</b> <span class="quiet">with the changed nodes in a heavy frame</span></summary><div class="pair">{before}{after}</div></details>
<h2>What each changed</h2>
{findings}
<h2>Passes that changed nothing</h2>
{others}
</body>
</html>
"#,
        styles = STYLES.concat(),
        matched = table(
            "matched",
            ["Pass", "Level", "Matches", "Nodes", "Cost", "Why", ""],
            &matched
        ),
        others = table(
            "others",
            ["Pass", "Level", "Why", "What it does"],
            &report.others().map(other).collect_vec()
        ),
        findings = if findings.is_empty() {
            "<p>No pass found anything.</p>"
        } else {
            &findings
        },
        before = whole("Before", &tuning.before),
        after = whole("After", &tuning.after),
    )
}

fn finding(item: &Item) -> String {
    let lines = item.sources.iter().map(|source| {
        format!(
            "{}:{}",
            source.path.file_name().unwrap_or_default().display(),
            source.line
        )
    });
    let mut drawings = String::new();
    let mut undrawn = Vec::new();
    for alike in item.kinds() {
        let caption = escaped(&Change::caption(&alike));
        match alike.iter().find_map(|change| change.svg()) {
            Some(svg) => {
                drawings +=
                    &format!("<figure><figcaption>{caption}</figcaption><div>{svg}</div></figure>")
            }
            None => undrawn.push(format!("<li>{caption}</li>")),
        }
    }
    format!(
        r#"<details class="pass" id="{name}" open><summary><b>{name}</b> <span class="quiet">{summary}</span></summary><p class="quiet">{lines}</p><div class="drawings">{drawings}</div><ul>{undrawn}</ul></details>"#,
        name = item.pass.name,
        summary = escaped(item.pass.summary),
        lines = escaped(&lines.collect_vec().join(", ")),
        undrawn = undrawn.concat(),
    )
}

/// A column without any entry is left out. The cells are markup.
fn table<const N: usize>(id: &str, headings: [&str; N], rows: &[[String; N]]) -> String {
    let used = (0..N)
        .filter(|&column| rows.iter().any(|row| !row[column].is_empty()))
        .collect_vec();
    let head = used
        .iter()
        .map(|&column| format!("<th>{}</th>", headings[column]))
        .join("");
    let cells = |row: &[String; N]| {
        used.iter()
            .map(|&column| format!("<td>{}</td>", row[column]))
            .join("")
    };
    let body = rows
        .iter()
        .map(|row| format!("<tr>{}</tr>", cells(row)))
        .join("\n");
    format!(r#"<table id="{id}"><tr>{head}</tr>{body}</table>"#)
}
