//! MindStudio's `ecosystem.json`, which lists the passes to apply or to evaluate.

use serde::Deserialize;
use serde_json::Value;

use crate::error::Error;
use crate::passes::Pass;

#[derive(Default)]
pub struct KnowledgeBase {
    /// The passes in the order of the file. A pass appears once for each of its sessions.
    entries: Vec<(&'static Pass, Mode)>,
    /// The parts of the file that hotfuse cannot follow.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Optimize,
    Evaluate,
}

#[derive(Deserialize)]
struct Document {
    model_list: Vec<Knowledge>,
}

#[derive(Deserialize)]
struct Knowledge {
    model_name: String,
    session_list: Option<Vec<Session>>,
}

/// One session of a pass in the file. The parameters stay untyped, because the file may also list
/// other tools, which have parameters of their own.
#[derive(Default, Deserialize)]
struct Session {
    #[serde(default)]
    parameter: Value,
}

impl KnowledgeBase {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
        let document: Document = serde_json::from_str(&text).map_err(|error| {
            if error.is_data() {
                invalid(format!(
                    "it needs a `model_list` of entries with a `model_name`: {error}"
                ))
            } else {
                invalid(format!("not JSON: {error}"))
            }
        })?;
        let mut base = Self::default();
        for knowledge in document.model_list {
            base.add(knowledge)?;
        }
        Ok(base)
    }

    /// Every pass that the file lists.
    pub fn passes(&self) -> Vec<&'static Pass> {
        self.entries.iter().map(|&(pass, _)| pass).collect()
    }

    /// The passes that the file asks to apply.
    pub fn applied(&self) -> Vec<&'static Pass> {
        self.in_mode(Mode::Optimize)
    }

    /// The passes whose matches the file only asks to count.
    pub fn evaluated(&self) -> Vec<&'static Pass> {
        self.in_mode(Mode::Evaluate)
    }

    fn in_mode(&self, wanted: Mode) -> Vec<&'static Pass> {
        self.entries
            .iter()
            .filter(|&&(_, mode)| mode == wanted)
            .map(|&(pass, _)| pass)
            .collect()
    }

    fn add(&mut self, knowledge: Knowledge) -> Result<(), Error> {
        let name = knowledge.model_name;
        let Some(pass) = Pass::named(&name) else {
            self.warnings
                .push(format!("`{name}` is unsupported, and was skipped"));
            return Ok(());
        };
        let sessions = knowledge
            .session_list
            .unwrap_or_else(|| vec![Session::default()]);
        for Session { parameter } in sessions {
            let mode = match &parameter["mode"] {
                mode if mode.is_null() || mode == "optimize" => Mode::Optimize,
                mode if mode == "evaluate" => Mode::Evaluate,
                mode => {
                    let cause =
                        format!(r#"the mode of `{name}` is {mode}, not "optimize" or "evaluate""#);
                    return Err(invalid(cause));
                }
            };
            if is_switched_on(&parameter["infer_test"]) {
                self.warnings.push(format!(
                    "`{name}` asks for `infer_test`, but nothing is compiled or timed on an NPU; \
                     --verify compares outputs on the CPU"
                ));
            }
            self.entries.push((pass, mode));
        }
        Ok(())
    }
}

/// MindStudio's files spell a switch as a boolean, a number or a string.
fn is_switched_on(switch: &Value) -> bool {
    !(switch.is_null() || *switch == false || *switch == 0 || *switch == "")
}

fn invalid(cause: String) -> Error {
    Error::new(cause, "correct the file; docs/onnx.md shows its form")
}
