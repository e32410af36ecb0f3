//! The results that MindStudio's advisor would write. In its format, every scalar is a string.

use hotfuse_engine::onnx::{Advice, KnowledgeAdvice, TuningReport};
use serde::Serialize;

use crate::json_document;

const CLASS_MODEL: &str = "1";
const CODE_CAN_BE_TUNED: &str = "0";
const CODE_NOTHING_TO_TUNE: &str = "1";
const KIND_TABLE: &str = "1";
const DATA_TYPE_STRING: &str = "0";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AdvisorResult {
    class_type: &'static str,
    error_code: &'static str,
    summary: String,
    extend_result: Vec<SubgraphTable>,
}

/// A table with one column.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SubgraphTable {
    #[serde(rename = "type")]
    kind: &'static str,
    extend_title: &'static str,
    key: [&'static str; 1],
    data_type: [&'static str; 1],
    value: Vec<[String; 1]>,
}

pub fn advisor_json(report: &TuningReport) -> String {
    let results: Vec<_> = report.advice().iter().map(advisor_result).collect();
    json_document(&results)
}

fn advisor_result(KnowledgeAdvice { name, advice }: &KnowledgeAdvice) -> AdvisorResult {
    let summary = match advice {
        Advice::DidNotRun { reason } => format!("{name} did not run ({reason})."),
        Advice::FoundNothing => format!("{name} found nothing to tune."),
        Advice::Applied { path } => format!("{name} has tuned the model, path is:{path}"),
        Advice::Applicable { .. } => format!("{name} can tune the subgraphs listed."),
    };
    let error_code = match advice {
        Advice::DidNotRun { .. } | Advice::FoundNothing => CODE_NOTHING_TO_TUNE,
        Advice::Applied { .. } | Advice::Applicable { .. } => CODE_CAN_BE_TUNED,
    };
    let extend_result = match advice {
        Advice::Applicable { subgraphs } => vec![subgraph_table(subgraphs)],
        _ => Vec::new(),
    };
    AdvisorResult {
        class_type: CLASS_MODEL,
        error_code,
        summary,
        extend_result,
    }
}

fn subgraph_table(subgraphs: &[Vec<String>]) -> SubgraphTable {
    SubgraphTable {
        kind: KIND_TABLE,
        extend_title: "Optimized subgraph",
        key: ["Optimized subgraph nodes"],
        data_type: [DATA_TYPE_STRING],
        value: subgraphs
            .iter()
            .map(|nodes| [format!("({})", nodes.join(","))])
            .collect(),
    }
}
