//! The handlers. Each stores what it was told before its first `.await`, which keeps edits in order.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hotfuse_workspace::syntax::MAX_SOURCE_MB;
use serde_json::Value;
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::*;
use tower_lsp::{Client, LanguageServer};

use crate::diagnostics;
use crate::document::Document;
use crate::features::Features;
use crate::requests::{code_action, code_lens, command, hover, inlay_hint, views};
use crate::state::{Layer, State};

const NAME: &str = "hotfuse";

pub(crate) struct Server {
    state: Arc<State>,
    /// Kept until `initialized`, before which nothing may be sent.
    roots: OnceLock<Vec<PathBuf>>,
}

impl Server {
    pub(crate) fn new(client: Client) -> Self {
        let (outdated, receiver) = tokio::sync::mpsc::unbounded_channel();
        let state = Arc::new(State::new(client, outdated));
        tokio::spawn(diagnostics::publish(state.clone(), receiver));
        Self {
            state,
            roots: OnceLock::new(),
        }
    }

    pub(crate) async fn cancel_progress(&self, params: WorkDoneProgressCancelParams) {
        self.state.jobs.cancel(Some(&params.token));
    }

    fn pull_configuration(&self) {
        let state = self.state.clone();
        if state.features().has_configuration {
            tokio::spawn(async move {
                let item = ConfigurationItem {
                    scope_uri: None,
                    section: Some(NAME.to_owned()),
                };
                let answer = state
                    .client
                    .configuration(vec![item])
                    .await
                    .ok()
                    .and_then(|mut values| values.pop());
                answer
                    .into_iter()
                    .filter(|settings| !settings.is_null())
                    .for_each(|settings| state.set_layer(Layer::Configuration, settings));
            });
        }
    }
}

#[tower_lsp::async_trait]
impl LanguageServer for Server {
    async fn initialize(&self, params: InitializeParams) -> Result<InitializeResult> {
        let features = *self
            .state
            .features
            .get_or_init(|| Features::of(&params.capabilities));
        self.state.set_layer(
            Layer::Initialization,
            own_section(params.initialization_options.unwrap_or_default()),
        );
        self.roots.get_or_init(
            || match paths(&params.workspace_folders.unwrap_or_default()) {
                roots if roots.is_empty() => params
                    .root_uri
                    .iter()
                    .filter_map(|uri| uri.to_file_path().ok())
                    .collect(),
                roots => roots,
            },
        );
        let server_info = ServerInfo {
            name: NAME.to_owned(),
            version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        };
        Ok(InitializeResult {
            capabilities: capabilities(features),
            server_info: Some(server_info),
        })
    }

    async fn initialized(&self, _: InitializedParams) {
        self.state
            .change_folders(self.roots.get().map_or(&[], Vec::as_slice), &[]);
        self.pull_configuration();
    }

    async fn shutdown(&self) -> Result<()> {
        self.state.jobs.cancel(None);
        Ok(())
    }

    async fn did_change_configuration(&self, params: DidChangeConfigurationParams) {
        // Some clients push every tool's settings; others push nothing, and expect to be asked.
        let pushed = own_section(params.settings);
        if pushed
            .as_object()
            .is_some_and(|table| !table.values().any(Value::is_object))
        {
            self.state.set_layer(Layer::Configuration, pushed);
        } else {
            self.pull_configuration();
        }
    }

    async fn did_change_workspace_folders(&self, params: DidChangeWorkspaceFoldersParams) {
        self.state
            .change_folders(&paths(&params.event.added), &paths(&params.event.removed));
    }

    async fn did_change_watched_files(&self, _: DidChangeWatchedFilesParams) {
        self.state
            .folders()
            .iter()
            .for_each(|folder| folder.wake.notify_one());
    }

    async fn did_open(&self, params: DidOpenTextDocumentParams) {
        let TextDocumentItem {
            uri,
            language_id,
            version,
            text,
        } = params.text_document;
        if language_id.starts_with("python") || uri.path().ends_with(".py") {
            if text.len() > MAX_SOURCE_MB << 20 {
                let message = format!(
                    "{} is larger than {MAX_SOURCE_MB} MB, so it is not checked",
                    uri.path()
                );
                self.state.show(MessageType::WARNING, message);
            }
            let document = Document::open(uri, version, text);
            let folder = self.state.folder_of(&document);
            self.state.store(document);
            folder.wake.notify_one();
        }
    }

    async fn did_change(&self, params: DidChangeTextDocumentParams) {
        if let Some(document) = self.state.document(&params.text_document.uri) {
            self.state.store(document.edited(
                params.text_document.version,
                params.content_changes,
                self.state.features().encoding,
            ));
        }
    }

    /// The saved file may hold helpers of the others.
    async fn did_save(&self, _: DidSaveTextDocumentParams) {
        self.state.mark_all_outdated();
    }

    async fn did_close(&self, params: DidCloseTextDocumentParams) {
        self.state.close(&params.text_document.uri);
    }

    async fn code_action(&self, params: CodeActionParams) -> Result<Option<CodeActionResponse>> {
        let uri = params.text_document.uri.clone();
        self.state
            .with_current_analysis(&uri, move |analysis, features| {
                Some(code_action::actions(analysis, &params, features))
            })
            .await
    }

    async fn inlay_hint(&self, params: InlayHintParams) -> Result<Option<Vec<InlayHint>>> {
        let InlayHintParams {
            text_document,
            range,
            ..
        } = params;
        self.state
            .with_analysis(&text_document.uri, move |analysis, features| {
                Some(inlay_hint::hints(analysis, range, features))
            })
            .await
    }

    async fn code_lens(&self, params: CodeLensParams) -> Result<Option<Vec<CodeLens>>> {
        self.state
            .with_analysis(&params.text_document.uri, |analysis, features| {
                Some(code_lens::lenses(analysis, features))
            })
            .await
    }

    async fn hover(&self, params: HoverParams) -> Result<Option<Hover>> {
        let TextDocumentPositionParams {
            text_document,
            position,
        } = params.text_document_position_params;
        self.state
            .with_analysis(&text_document.uri, move |analysis, features| {
                hover::hover(analysis, position, features)
            })
            .await
    }

    async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
        command::execute(&self.state, params).await
    }
}

fn capabilities(features: Features) -> ServerCapabilities {
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::INCREMENTAL),
        save: Some(true.into()),
        ..Default::default()
    };
    let actions = CodeActionOptions {
        code_action_kinds: Some(code_action::KINDS.to_vec()),
        ..Default::default()
    };
    let folders = WorkspaceFoldersServerCapabilities {
        supported: Some(true),
        change_notifications: Some(OneOf::Left(true)),
    };
    ServerCapabilities {
        position_encoding: Some(features.encoding.kind()),
        text_document_sync: Some(sync.into()),
        code_action_provider: Some(actions.into()),
        inlay_hint_provider: Some(OneOf::Left(true)),
        code_lens_provider: Some(CodeLensOptions {
            resolve_provider: None,
        }),
        hover_provider: Some(true.into()),
        execute_command_provider: Some(ExecuteCommandOptions {
            commands: command::ALL
                .iter()
                .chain(views::ALL)
                .map(|&name| name.to_owned())
                .collect(),
            ..Default::default()
        }),
        workspace: Some(WorkspaceServerCapabilities {
            workspace_folders: Some(folders),
            file_operations: None,
        }),
        ..ServerCapabilities::default()
    }
}

/// Clients send the settings bare, or under the server's name.
fn own_section(settings: Value) -> Value {
    settings.get(NAME).cloned().unwrap_or(settings)
}

fn paths(folders: &[WorkspaceFolder]) -> Vec<PathBuf> {
    folders
        .iter()
        .filter_map(|folder| folder.uri.to_file_path().ok())
        .collect()
}
