//! What an editor needs: open documents, their analysis, and views of a whole folder.
//!
//! A [`Document`] is one version of an open file. A [`Snapshot`] is one state of a folder: its
//! settings and its profile. Both never change, so slow work can hold them without a lock. An
//! [`Analysis`] joins one of each, and a [`View`] joins a snapshot with all the open documents.
//!
//! Almost everything here parses or reads files, so an async caller must use a blocking thread.

mod actions;
mod advice;
mod analysis;
mod annotations;
mod checklist;
pub(crate) mod command_line;
mod document;
mod files;
mod heat;
mod kernels;
mod navigation;
mod notebook;
mod patch;
mod position;
mod settings;
mod snapshot;
mod status;
mod survey;
mod ticked;
mod tuning;
mod underline;
mod view;
mod watch;

pub use actions::{FixAction, FixAll, QuickFix};
pub use advice::Advice;
pub use analysis::{Analysis, Diagnostic, Purpose};
pub use annotations::{HotFunction, Hovered, LineCost, LineScope};
pub use checklist::{
    Checklist, ChecklistFix, ChecklistItem, ChecklistPlace, OtherCheck, TickedEdit,
    TickedEditError, TuneEditArgs, Unchecked,
};
pub use command_line::MalformedCommand;
pub use document::{Document, TextChange};
pub use heat::{Heat, Shade};
pub use navigation::GoToHotspotArgs;
pub use notebook::{CellAddress, NotebookMap, OpenCell};
pub use patch::{ImportPlan, WritePatchArgs, WriteShapesArgs, WrittenPatch, WrittenShapes};
pub use position::{Encoding, FileEdit, Location, Position, Range, TextEdit};
pub use settings::{EditorSettings, Layer, ProfileChoice};
pub use snapshot::{LoadedProfile, Snapshot};
pub use status::{FoundProfile, Loading, ProfileStatus, Status};
pub use survey::Survey;
pub use ticked::{AppliedFile, AppliedFixes, AppliedView};
pub use tuning::{RunTuningArgs, TunedRun, TuningPlan};
pub use view::{View, cache_page, resolve, resolve_uri};
pub use watch::{ChosenProfile, Discovery, MIN_PAUSE, ModelWatch, ProfileSearch, VerdictWatch};
