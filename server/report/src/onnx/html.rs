//! The tuning as one self-contained page, without a script.

use std::path::Path;

use askama::Template;
use hotfuse_engine::onnx::{PassReport, TuningReport, WholeGraph};
use itertools::Itertools;

use crate::html_document;
use crate::onnx::{cost, file_name, kernel_rows, level, node_balance, overview, status};

/// The template escapes every text. Only the drawings are markup, and they escape their own labels.
#[derive(Template)]
#[template(path = "onnx.html")]
struct Page<'a> {
    title: String,
    overview: Vec<String>,
    kernels: Vec<[String; 4]>,
    matched: Vec<&'a PassReport>,
    unmatched: Vec<&'a PassReport>,
    has_costs: bool,
    whole_graphs: [WholeGraph; 2],
}

pub fn html(report: &TuningReport) -> String {
    let page = Page {
        title: file_name(&report.model),
        overview: overview(report),
        kernels: kernel_rows(report),
        matched: report.matched().collect(),
        unmatched: report.unmatched().collect(),
        has_costs: report.matched().any(|pass| pass.cost_us.is_some()),
        whole_graphs: report.whole_graphs(),
    };
    html_document(&page)
}

fn source_lines(pass: &PassReport) -> String {
    pass.sources
        .iter()
        .map(|source| format!("{}:{}", file_name(Path::new(&source.path)), source.line))
        .join(", ")
}
