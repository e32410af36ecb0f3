//! The handlers. Each stores what the client said before its first `.await`, which keeps edits in
//! order.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hotfuse_engine::editor::{Document, Layer, Purpose};
use serde_json::Value;
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::*;
use tower_lsp::{Client, LanguageServer};

use crate::features::Features;
use crate::protocol::{self, Command};
use crate::requests::{annotations, code_action};
use crate::state::State;
use crate::{NAME, diagnostics, from_proto, to_proto};

pub(crate) struct Server {
    state: Arc<State>,
    /// The workspace folders. They are opened only after `initialized`, because opening one may
    /// send messages, which the protocol forbids until then.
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
        self.state.jobs.cancel(&params.token);
    }

    /// Asks the client for its settings, in the background.
    fn pull_configuration(&self) {
        if !self.state.features().has_configuration {
            return;
        }
        let state = self.state.clone();
        tokio::spawn(async move {
            let item = ConfigurationItem {
                scope_uri: None,
                section: Some(NAME.to_owned()),
            };
            if let Ok(mut answers) = state.client.configuration(vec![item]).await
                && let Some(settings) = answers.pop()
                && !settings.is_null()
            {
                state.set_layer(Layer::Configuration, settings);
            }
        });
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
        let mut roots = paths(&params.workspace_folders.unwrap_or_default());
        if roots.is_empty() {
            roots.extend(params.root_uri.and_then(|uri| uri.to_file_path().ok()));
        }
        self.roots.get_or_init(|| roots);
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
        self.state.jobs.cancel_all();
        Ok(())
    }

    async fn did_change_configuration(&self, params: DidChangeConfigurationParams) {
        // Some clients push the settings of every tool. Others push nothing, and expect to be
        // asked. Only a table without nested tables can be hotfuse's own settings.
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
        self.state.wake_folders();
    }

    async fn did_open(&self, params: DidOpenTextDocumentParams) {
        let TextDocumentItem {
            uri,
            language_id,
            version,
            text,
        } = params.text_document;
        if !language_id.starts_with("python") && !uri.path().ends_with(".py") {
            return;
        }
        self.state.note_use(&uri);
        let document = Document::open(uri, version, text, self.state.features().encoding);
        if let Some(warning) = document.size_warning() {
            self.state.show(MessageType::WARNING, warning);
        }
        let folder = self.state.folder_of(&document);
        self.state.store(document);
        // The watcher places the profile on files outside the project when they are opened.
        folder.wake.notify_one();
    }

    async fn did_change(&self, params: DidChangeTextDocumentParams) {
        if let Some(document) = self.state.document(&params.text_document.uri) {
            let changes = params
                .content_changes
                .into_iter()
                .map(from_proto::text_change);
            self.state
                .store(document.edited(params.text_document.version, changes));
        }
    }

    /// Checks all open files again, because they may call functions of the saved file.
    async fn did_save(&self, _: DidSaveTextDocumentParams) {
        self.state.mark_all_outdated();
    }

    async fn did_close(&self, params: DidCloseTextDocumentParams) {
        self.state.close(&params.text_document.uri);
    }

    async fn code_action(&self, params: CodeActionParams) -> Result<Option<CodeActionResponse>> {
        let uri = params.text_document.uri.clone();
        let features = self.state.features();
        self.state
            .with_analysis(&uri, Purpose::Editing, move |analysis, monitor| {
                Some(code_action::actions(analysis, &params, features, monitor))
            })
            .await
    }

    async fn inlay_hint(&self, params: InlayHintParams) -> Result<Option<Vec<InlayHint>>> {
        let range = params.range;
        let features = self.state.features();
        self.state
            .with_analysis(
                &params.text_document.uri,
                Purpose::Display,
                move |analysis, _| Some(annotations::hints(analysis, range, features)),
            )
            .await
    }

    async fn code_lens(&self, params: CodeLensParams) -> Result<Option<Vec<CodeLens>>> {
        self.state
            .with_analysis(
                &params.text_document.uri,
                Purpose::Display,
                |analysis, _| Some(annotations::lenses(analysis)),
            )
            .await
    }

    async fn hover(&self, params: HoverParams) -> Result<Option<Hover>> {
        let TextDocumentPositionParams {
            text_document,
            position,
        } = params.text_document_position_params;
        let format = self.state.features().hover_format;
        // A hover links to the functions beneath it, which may be a library's.
        self.state.note_use(&text_document.uri);
        self.state
            .with_analysis(&text_document.uri, Purpose::Display, move |analysis, _| {
                annotations::hover(analysis, position, format)
            })
            .await
    }

    async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
        protocol::execute(&self.state, params).await.map(Some)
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
        position_encoding: Some(to_proto::encoding(features.encoding)),
        text_document_sync: Some(sync.into()),
        code_action_provider: Some(actions.into()),
        inlay_hint_provider: Some(OneOf::Left(true)),
        code_lens_provider: Some(CodeLensOptions {
            resolve_provider: None,
        }),
        hover_provider: Some(true.into()),
        execute_command_provider: Some(ExecuteCommandOptions {
            commands: Command::ALL
                .iter()
                .map(|command| command.name())
                .map(str::to_owned)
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

/// Extracts hotfuse's part of a client's settings. Clients send the settings either bare or under
/// the server's name.
fn own_section(settings: Value) -> Value {
    settings.get(NAME).cloned().unwrap_or(settings)
}

fn paths(folders: &[WorkspaceFolder]) -> Vec<PathBuf> {
    folders
        .iter()
        .filter_map(|folder| folder.uri.to_file_path().ok())
        .collect()
}
