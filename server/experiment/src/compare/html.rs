//! A comparison as one self-contained page. It has no script, and all text goes through [`escaped`].

use std::path::Path;

use hotfuse_workspace::profile::Nanos;
use itertools::Itertools;

use super::{Change, Comparison, Row, Side};

const STYLE: &str = include_str!("page.css");
const N_ROWS: usize = 30;

impl Comparison {
    pub fn html(&self) -> String {
        let [operators, functions, sites] = self.largest_changes(N_ROWS);
        let place = |row: &Row| format!("<td class=\"quiet\">{}</td>", escaped(&row.place()));
        let charts = [
            self.chart("Functions", &functions, self.functions.len(), &|row| {
                label(row, &row.function) + &place(row)
            }),
            self.chart("Operators", &operators, self.operators.len(), &|row| {
                label(row, &row.op) + "<td></td>"
            }),
            self.chart("Source", &sites, self.sites.len(), &|row| {
                label(row, &row.code) + &place(row)
            }),
        ];
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("<p class=\"warning\">{}</p>\n", escaped(warning)));
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>hotfuse: before and after</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n\
             <h1>Before and after</h1>\n{}{}<p class=\"verdict {}\">{}</p>\n{}<div class=\"totals\">\n{}</div>\n{}</body>\n</html>\n",
            legend("before", "Before", &self.sides[0]),
            legend("after", "After", &self.sides[1]),
            self.verdict().as_str(),
            escaped(&self.conclusion().replace('`', "")),
            warnings.format(""),
            self.totals.iter().map(total).format(""),
            charts.concat(),
        )
    }

    /// Each row has a bar from the middle: to the right if it got slower.
    fn chart(
        &self,
        title: &str,
        rows: &[&Row],
        n_all: usize,
        names: &dyn Fn(&Row) -> String,
    ) -> String {
        let Some(widest) = rows.iter().map(|row| row.change().0.saturating_abs()).max() else {
            return String::new();
        };
        let line = |row: &&Row| {
            let [change, spread, before, after, calls] = row.figures();
            let class = direction(row.change().0 as f64);
            let width = row.change().share_of(Nanos(widest)).abs() * 50.0;
            format!(
                "<tr>{}<td class=\"chart\"><div class=\"bar {class}\" style=\"width:{width:.2}%\"></div></td>\
                 <td class=\"figure {class}\">{change}</td><td class=\"figure quiet\">{spread}</td><td class=\"figure\">{before}</td>\
                 <td class=\"figure\">{after}</td><td class=\"figure\">{calls}</td></tr>\n",
                names(row)
            )
        };
        format!(
            "<section id=\"{}\">\n<h2>{title}</h2>\n<p class=\"quiet\">The {} of {n_all} that changed most, in their calls or beyond noise, {}; regressions first.</p>\n\
             <table>\n<tr><th class=\"name\"></th><th class=\"place\"></th><th class=\"chart\">← faster · slower →</th>\
             <th class=\"figure\">change</th><th class=\"figure\">spread</th><th class=\"figure\">before</th><th class=\"figure\">after</th>\
             <th class=\"figure\">calls</th></tr>\n{}</table>\n</section>\n",
            title.to_lowercase(),
            rows.len(),
            self.period(),
            rows.iter().map(line).format(""),
        )
    }
}

fn legend(class: &str, title: &str, side: &Side) -> String {
    // Only the last names: a page gets passed around, and a path tells of its machine.
    let name = side
        .name
        .iter()
        .rev()
        .take(2)
        .collect_vec()
        .into_iter()
        .rev()
        .fold(Path::new("").to_owned(), |path, part| path.join(part));
    let text = escaped(&format!("{} ({})", name.display(), side.description));
    format!(
        "<p class=\"legend\"><span class=\"key {class}\"></span>{title}: <span class=\"quiet\">{text}</span></p>\n"
    )
}

fn total(change: &Change) -> String {
    let [before, after] = change.texts();
    let most = change.values[0].max(change.values[1]);
    let bar = |class: &str, value: f64, text: &str| {
        format!(
            "<div class=\"pair\"><div><div class=\"{class}\" style=\"width:{:.2}%\"></div></div><span>{text}</span></div>",
            value / most * 100.0
        )
    };
    format!(
        "<div class=\"total\"><h3>{}<span class=\"{}\">{}</span></h3>{}{}</div>\n",
        change.name,
        if change.may_be_noise() {
            "quiet"
        } else {
            direction(change.percent())
        },
        change.percent_text(),
        bar("before", change.values[0], &before),
        bar("after", change.values[1], &after),
    )
}

fn label(row: &Row, text: &str) -> String {
    let tag = if row.fate().is_empty() {
        String::new()
    } else {
        format!("<span class=\"tag\">{}</span>", row.fate())
    };
    format!(
        "<td class=\"name\" title=\"{}\">{tag}<code>{}</code></td>",
        escaped(format!("{text} {}", row.op).trim()),
        escaped(text)
    )
}

fn direction(change: f64) -> &'static str {
    match change {
        0.0 => "quiet",
        0.0.. => "slower",
        _ => "faster",
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
