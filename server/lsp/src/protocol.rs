//! What hotfuse adds to the protocol: commands, notifications, and flags for clients.
//!
//! docs/protocol.md describes all of it. Later releases may add keys, but never remove one.
//! `editors/vscode/src/protocol.ts` is generated from these types; see [`typescript`].

#[cfg(test)]
mod typescript;

use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_engine::editor::{
    AppliedView, FoundProfile, GoToHotspotArgs, Heat, Location, ProfileChoice, RunTuningArgs,
    Status, TuneEditArgs, WritePatchArgs, WriteShapesArgs, WrittenShapes,
};
use hotfuse_engine::onnx::{OnnxItemsArgs, OnnxModel, OnnxResult, TuneOnnxArgs};
use hotfuse_engine::record::{RecordAnswer, RecordArgs};
use hotfuse_engine::verify::{Verification, VerifyArgs};
use hotfuse_report::editor::{TuneView, TuningView};
use hotfuse_report::hotspots::HotspotTrees;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::notification::Notification;
use tower_lsp::lsp_types::{self as lsp, Url, WorkspaceEdit};
use ts_rs::TS;

use crate::requests::compare::{self, CompareAnswer, CompareArgs};
use crate::requests::{control, experiment, onnx, ticked, tuning, views, writing};
use crate::state::State;

/// Declares the commands. A row has the variant, the name, the handler, the type of the arguments
/// and the type of the result. The compiler checks each handler against its row.
macro_rules! commands {
    ($($variant:ident $name:literal: $handler:path, $arguments:ty => $result:ty;)*) => {
        /// A command for `workspace/executeCommand`.
        #[derive(Clone, Copy)]
        pub(crate) enum Command {
            $($variant,)*
        }

        impl Command {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("hotfuse.", $name),)*
                }
            }

            async fn run(self, state: &Arc<State>, argument: &Value) -> Result<Value> {
                let Subject { uri } = parse(argument)?;
                match self {
                    $(Self::$variant => {
                        let arguments: $arguments = parse(argument)?;
                        let result: $result = $handler(state, uri, arguments).await?;
                        to_json(result)
                    })*
                }
            }

            #[cfg(test)]
            fn declare_all(file: &mut typescript::File) {
                $(file.command::<$arguments, $result>($name);)*
            }
        }
    };
}

commands! {
    SelectProfile "selectProfile": control::select_profile, ProfileChoice => ();
    ReloadProfile "reloadProfile": control::reload_profile, NoArgs => ();
    Cancel "cancel": control::cancel, NoArgs => ();
    CancelLoad "cancelLoad": control::cancel_load, NoArgs => ();

    Status "status": views::status, NoArgs => Status;
    Profiles "profiles": views::profiles, NoArgs => Vec<FoundProfile>;
    Heat "heat": views::heat, NoArgs => Option<Heat>;
    Hotspots "hotspots": views::hotspots, NoArgs => Option<HotspotTrees<Location>>;
    GoToHotspot "goToHotspot": views::go_to_hotspot, GoToHotspotArgs => Option<Location>;
    Tune "tune": views::tune, NoArgs => TuneView;
    TuneEdit "tuneEdit": views::tune_edit, TuneEditArgs => TuneEdit;
    ApplyTicked "applyTicked": ticked::apply, TuneEditArgs => AppliedView;
    UndoTicked "undoTicked": ticked::undo, NoArgs => AppliedView;
    TickedStatus "tickedStatus": ticked::status, NoArgs => AppliedView;

    ShowReport "showReport": writing::show_report, NoArgs => Option<ShownReport>;
    ShowRule "showRule": writing::show_rule, ShowRuleArgs => ();
    WriteShapes "writeShapes": writing::write_shapes, WriteShapesArgs => Option<WrittenShapes>;
    WritePatch "writePatch": writing::write_patch, WritePatchArgs => ();

    Record "record": experiment::record, RecordArgs => RecordAnswer;
    Verify "verify": experiment::verify, VerifyArgs => Verification;
    RunTuning "runTuning": tuning::run, RunTuningArgs => TuningView;
    ApplyTuning "applyTuning": tuning::apply, NoArgs => TuningView;
    UndoTuning "undoTuning": tuning::undo, NoArgs => TuningView;
    OnnxItems "onnxItems": onnx::items, OnnxItemsArgs => OnnxModel;
    TuneOnnx "tuneOnnx": onnx::tune, TuneOnnxArgs => OnnxResult;

    Compare "compare": compare::compare, CompareArgs => CompareAnswer;
}

/// The arguments of a command that takes nothing but a `uri`.
#[derive(Serialize, Deserialize, TS)]
pub(crate) struct NoArgs {}

/// The key that every command takes in addition to its own arguments. This key picks the file or
/// the workspace folder.
#[derive(Deserialize)]
struct Subject {
    uri: Option<Url>,
}

#[derive(Serialize, TS)]
pub(crate) struct TuneEdit {
    /// The edit for the client to apply.
    #[ts(type = "WorkspaceEdit")]
    pub(crate) edit: WorkspaceEdit,
    /// The ids of the fixes that the edit makes.
    pub(crate) made: Vec<String>,
    /// The ids of the fixes that were left out, because each overlaps an earlier one.
    pub(crate) overlapping: Vec<String>,
}

#[derive(Deserialize, TS)]
pub(crate) struct ShowRuleArgs {
    pub(crate) rule: String,
}

#[derive(Serialize, TS)]
pub(crate) struct ShownReport {
    /// Where the page was written, if the cache folder could take it.
    pub(crate) path: Option<PathBuf>,
    /// The page as Markdown.
    pub(crate) text: String,
}

/// The flags that a client may set under `capabilities.experimental.hotfuse`.
#[derive(Clone, Copy, Debug, Default, Deserialize, TS)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Extensions {
    /// The client wants the `hotfuse/didChange` notification, and shows a status of its own.
    pub(crate) did_change: bool,
    /// The client really shows code lenses. Many clients declare lenses, and show none.
    pub(crate) code_lenses: bool,
    /// The client wants the `hotfuse/tuningProgress` notification, and shows its announcement.
    pub(crate) tuning_progress: bool,
    /// The client wants the `hotfuse/recordingProgress` notification.
    pub(crate) recording_progress: bool,
}

/// Says that costs or findings may have changed in any file. Only clients that ask for it get it.
#[derive(Serialize, Deserialize, TS)]
pub(crate) struct DidChange {}

impl Notification for DidChange {
    type Params = Self;
    const METHOD: &'static str = "hotfuse/didChange";
}

/// All that there is to show of a running tuning. Only clients that ask for it get it.
#[derive(Clone, Serialize, Deserialize, TS)]
pub(crate) struct TuningProgress {
    /// The command without its secrets.
    pub(crate) command: String,
    /// How often the script will start, and which of its effects are held back.
    pub(crate) announcement: String,
    /// A line for each start of the script so far. An indented line says how the start ended.
    pub(crate) lines: Vec<String>,
    /// How much of the budget is spent.
    pub(crate) percent: u32,
}

impl Notification for TuningProgress {
    type Params = Self;
    const METHOD: &'static str = "hotfuse/tuningProgress";
}

/// All that there is to show of a running recording. Only clients that ask for it get it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
pub(crate) struct RecordingProgress {
    /// The command without its secrets.
    pub(crate) command: String,
    /// Such as `recording step 2 of 3`.
    pub(crate) activity: String,
    /// The last lines that the script printed.
    pub(crate) output: String,
}

impl Notification for RecordingProgress {
    type Params = Self;
    const METHOD: &'static str = "hotfuse/recordingProgress";
}

impl Command {
    /// This command as a code action or a code lens carries it.
    pub(crate) fn link(self, title: String, uri: &Url, arguments: impl Serialize) -> lsp::Command {
        #[derive(Serialize)]
        struct Argument<'a, T> {
            uri: &'a Url,
            #[serde(flatten)]
            arguments: T,
        }
        let argument = to_json(Argument { uri, arguments }).unwrap_or_default();
        lsp::Command::new(title, self.name().to_owned(), Some(vec![argument]))
    }
}

/// Answers `workspace/executeCommand`.
pub(crate) async fn execute(
    state: &Arc<State>,
    mut params: lsp::ExecuteCommandParams,
) -> Result<Value> {
    let argument = match params.arguments.pop() {
        Some(Value::Array(items)) if !items.is_empty() => {
            return Err(Error::invalid_params("the argument must be an object"));
        }
        // Lua has one kind of empty table, which arrives as an empty list.
        None | Some(Value::Null | Value::Array(_)) => Value::Object(Default::default()),
        Some(argument) => argument,
    };
    let name = params.command;
    tracing::debug!(name, "running a command");
    let Some(command) = Command::ALL.iter().find(|command| command.name() == name) else {
        return Err(Error::invalid_params(format!("unknown command `{name}`")));
    };
    command.run(state, &argument).await
}

fn parse<T: DeserializeOwned>(argument: &Value) -> Result<T> {
    T::deserialize(argument).map_err(|error| Error::invalid_params(error.to_string()))
}

/// Converts `value` to JSON. The conversion fails only for a path that is not valid Unicode.
fn to_json(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|error| crate::to_proto::failure(error.to_string()))
}
