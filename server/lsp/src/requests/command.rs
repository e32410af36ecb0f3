//! `workspace/executeCommand`.

use std::path::Path;

use hotfuse_workspace::Settings;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::ExecuteCommandParams;

use crate::state::{Layer, State};

const SELECT_PROFILE: &str = "hotfuse.selectProfile";
const RELOAD_PROFILE: &str = "hotfuse.reloadProfile";
const CANCEL_LOAD: &str = "hotfuse.cancelLoad";
pub(crate) const ALL: [&str; 3] = [SELECT_PROFILE, RELOAD_PROFILE, CANCEL_LOAD];

pub(crate) fn execute(state: &State, mut params: ExecuteCommandParams) -> Result<()> {
    match params.command.as_str() {
        SELECT_PROFILE => {
            let choice = params.arguments.pop().unwrap_or_default();
            Settings::from_json(&choice, Path::new("")).map_err(Error::invalid_params)?;
            state.set_layer(Layer::Command, choice);
        }
        RELOAD_PROFILE => state.folders().iter().for_each(|folder| folder.request_reload()),
        CANCEL_LOAD => state.folders().iter().for_each(|folder| folder.cancel_load()),
        unknown => return Err(Error::invalid_params(format!("unknown command `{unknown}`"))),
    }
    Ok(())
}
