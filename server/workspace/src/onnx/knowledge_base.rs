//! MindStudio's `ecosystem.json`, and the result that its advisor writes for each entry.

use std::fs;
use std::path::Path;

use hotfuse_onnx::{Change, Pass};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::error::Error;
use crate::onnx::Tuning;

pub(super) struct KnowledgeBase {
    /// In the file's order.
    entries: Vec<(&'static Pass, Mode)>,
    pub(super) warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Optimize,
    Evaluate,
}

impl KnowledgeBase {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let invalid = |cause: String| {
            Error::new(path, cause, "correct the file; docs/onnx.md shows its form")
        };
        let bytes = fs::read(path).map_err(|error| Error::reading(path, &error))?;
        let document: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|error| invalid(format!("not JSON: {error}")))?;
        let listed = document["model_list"]
            .as_array()
            .ok_or_else(|| invalid("it has no `model_list`".to_owned()))?;
        let mut entries = Vec::new();
        let mut warnings = Vec::new();
        for entry in listed {
            let name = entry["model_name"]
                .as_str()
                .ok_or_else(|| invalid("an entry has no `model_name`".to_owned()))?;
            let mut warn =
                |message: &str| warnings.push(format!("{}: `{name}` {message}", path.display()));
            let Some(pass) = Pass::named(name) else {
                warn("is unsupported, and was skipped");
                continue;
            };
            for session in entry["session_list"]
                .as_array()
                .map_or(&[Value::Null][..], Vec::as_slice)
            {
                let parameters = &session["parameter"];
                let mode = match &parameters["mode"] {
                    mode if mode.is_null() || mode == "optimize" => Mode::Optimize,
                    mode if mode == "evaluate" => Mode::Evaluate,
                    mode => {
                        return Err(invalid(format!(
                            "the mode of `{name}` is {mode}, not \"optimize\" or \"evaluate\""
                        )));
                    }
                };
                if ![Value::Null, json!(false), json!(0), json!("")]
                    .contains(&parameters["infer_test"])
                {
                    warn(
                        "asks for `infer_test`, but nothing is compiled or timed on an NPU; --verify compares outputs on the CPU",
                    );
                }
                entries.push((pass, mode));
            }
        }
        Ok(Self { entries, warnings })
    }

    /// Those to apply, and those only to look for.
    pub(super) fn passes(&self) -> (Vec<&'static Pass>, Vec<&'static Pass>) {
        let in_mode = |wanted| {
            self.entries
                .iter()
                .filter(|(_, mode)| *mode == wanted)
                .map(|(pass, _)| *pass)
                .collect()
        };
        (in_mode(Mode::Optimize), in_mode(Mode::Evaluate))
    }
}

impl Tuning {
    /// One result for each entry of the knowledge base, or else for each knowledge that ran. Every scalar is a string.
    pub fn advisor_results(&self, written: Option<&Path>) -> Value {
        let of_run = || {
            self.items
                .iter()
                .filter(|item| item.ran && item.pass.knowledge.is_some())
                .map(|item| item.pass)
                .collect_vec()
        };
        let passes = self.knowledge_base.as_ref().map_or_else(of_run, |base| {
            base.entries.iter().map(|(pass, _)| *pass).collect()
        });
        let nodes = |change: &Change| {
            format!(
                "({})",
                change
                    .origins
                    .iter()
                    .map(|&origin| self.before.origins()[origin].label())
                    .join(",")
            )
        };
        let result = |item: &crate::onnx::Item| {
            let name = item.pass.knowledge.map_or(item.pass.name, |(_, name)| name);
            let count = item.changes.len();
            let (summary, details) = match written {
                _ if count == 0 && !item.ran && !self.choice.evaluated.contains(&item.pass) => {
                    (format!("{name} did not run ({}).", item.reason), json!([]))
                }
                _ if count == 0 => (format!("{name} found nothing to tune."), json!([])),
                Some(path) if item.ran => (
                    format!("{name} has tuned the model, path is:{}", path.display()),
                    json!([]),
                ),
                _ => {
                    let table = json!({
                        "type": "1",
                        "extendTitle": "Optimized subgraph",
                        "key": ["Optimized subgraph nodes"],
                        "dataType": ["0"],
                        "value": item.changes.iter().map(|change| [nodes(change)]).collect_vec(),
                    });
                    (
                        format!("{name} can tune the subgraphs listed."),
                        json!([table]),
                    )
                }
            };
            json!({ "classType": "1", "errorCode": if count > 0 { "0" } else { "1" }, "summary": summary, "extendResult": details })
        };
        passes
            .into_iter()
            .filter_map(|pass| self.items.iter().find(|item| item.pass == pass))
            .map(result)
            .collect()
    }
}
