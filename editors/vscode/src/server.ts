/** Starts the language server, and runs its commands. */

import { chmodSync, existsSync } from "node:fs";
import * as vscode from "vscode";
import {
  DidChangeConfigurationNotification,
  ExecuteCommandRequest,
  LanguageClient,
  State,
  type StaticFeature,
} from "vscode-languageclient/node";
import { CELLS, toOpen } from "./notebook";
import { messageOf, showError } from "./panel";
import { linkToPreview, preview } from "./preview";
import type { Commands, Extensions } from "./protocol";
import { choosePython, chosenPython } from "./python";

/** The settings that the server knows. */
const KEYS = [
  "command",
  "environment",
  "hintThreshold",
  "hotspotsBy",
  "ignore",
  "profile",
  "remote",
  "select",
  "target",
  "unsafeFixes",
];
/** The commands that run the project's code, or its Python interpreter. */
const NEED_TRUST = ["hotfuse.record", "hotfuse.runTuning", "hotfuse.tuneOnnx", "hotfuse.verify"];

const OWN_CAPABILITIES: StaticFeature = {
  fillClientCapabilities: (capabilities) => {
    const hotfuse: Extensions = {
      didChange: true,
      codeLenses: true,
      tuningProgress: true,
      recordingProgress: true,
    };
    capabilities.experimental = { hotfuse };
  },
  initialize: () => {},
  getState: () => ({ kind: "static" }),
  clear: () => {},
};

export class Server implements vscode.Disposable {
  readonly client: LanguageClient;
  private readonly changed = new vscode.EventEmitter<void>();
  /** Fires when costs or findings may have changed in any file. */
  readonly onDidChange = this.changed.event;
  private readonly listeners: vscode.Disposable[];
  /** The file that was last active. It picks the workspace folder, also while a panel has the focus. */
  file?: vscode.Uri;

  constructor(context: vscode.ExtensionContext) {
    this.client = new LanguageClient(
      "hotfuse",
      { command: binary(context), args: ["server"] },
      {
        documentSelector: [
          { language: "python", scheme: "file" },
          { language: "python", scheme: "untitled" },
          CELLS,
        ],
        initializationOptions: settings,
        middleware: {
          workspace: { configuration: () => [settings()] },
          // VS Code's own padding is so thin that a cost reads as part of the code.
          provideInlayHints: async (document, range, token, next) => {
            const hints = await next(document, range, token);
            for (const hint of hints ?? []) {
              if (typeof hint.label === "string") {
                hint.label = `\u00a0\u00a0${hint.label}`;
              }
            }
            return hints;
          },
          // The client's own way would show a failure twice, once in the protocol's words.
          executeCommand: (command, [argument]: { uri?: string }[]) =>
            this.execute(command, { uri: this.file?.toString(), ...argument }).catch(
              (error: unknown) => void this.showFailure(command, error),
            ),
          handleDiagnostics: (file, diagnostics, next) => {
            for (const diagnostic of diagnostics) {
              linkToPreview(diagnostic, file);
            }
            next(file, diagnostics);
          },
          window: {
            showDocument: async (params, token, next) => {
              if (!params.uri.endsWith(".md")) {
                const uri = await toOpen(vscode.Uri.parse(params.uri));
                return next({ ...params, uri: uri.toString() }, token);
              }
              await preview(vscode.Uri.parse(params.uri)).catch(showError);
              return { success: true };
            },
          },
        },
      },
    );
    this.client.registerFeature(OWN_CAPABILITIES);
    this.client.onNotification("hotfuse/didChange", () => this.changed.fire());
    this.client.onDidChangeState(() => this.changed.fire());
    this.noteActive(vscode.window.activeTextEditor);
    this.listeners = [
      vscode.window.onDidChangeActiveTextEditor((editor) => this.noteActive(editor)),
      vscode.workspace.onDidChangeConfiguration((event) => {
        if (event.affectsConfiguration("hotfuse") && this.isRunning) {
          void this.client.sendNotification(DidChangeConfigurationNotification.type, { settings: null });
        }
      }),
    ];
  }

  get isRunning(): boolean {
    return this.client.state === State.Running;
  }

  /** Runs a command. `file` picks the workspace folder, and defaults to the one being edited. */
  async run<Name extends keyof Commands>(
    name: Name,
    argument: Commands[Name]["arguments"],
    file = this.file,
    token?: vscode.CancellationToken,
  ): Promise<Commands[Name]["result"]> {
    const uri = file && this.client.code2ProtocolConverter.asUri(file);
    return (await this.execute(`hotfuse.${name}`, { uri, ...argument }, token)) as Commands[Name]["result"];
  }

  /** Shows why a command failed in one notification. The log gets what the failed process printed. */
  async showFailure(command: string, error: unknown): Promise<void> {
    const [PYTHON, OUTPUT] = ["Choose the Python…", "Show the output"];
    const message = messageOf(error);
    this.client.outputChannel.appendLine(message);
    const buttons = command === "hotfuse.verify" && message.includes("\n") ? [PYTHON, OUTPUT] : [];
    const pressed = await showError(error, ...buttons);
    if (pressed === PYTHON) {
      await choosePython();
    } else if (pressed === OUTPUT) {
      this.client.outputChannel.show();
    }
  }

  dispose(): void {
    vscode.Disposable.from(...this.listeners, this.changed).dispose();
  }

  private noteActive(editor: vscode.TextEditor | undefined): void {
    if (editor?.document.uri.scheme === "file" || editor?.document.languageId === "python") {
      this.file = editor.document.uri;
    }
  }

  private async execute(
    command: string,
    argument: { uri?: string },
    token?: vscode.CancellationToken,
  ): Promise<unknown> {
    let python: string | undefined;
    if (NEED_TRUST.includes(command)) {
      checkTrust();
      python = await chosenPython(argument.uri ? vscode.Uri.parse(argument.uri) : undefined);
    }
    const params = { command, arguments: [{ python, ...argument }] };
    return this.client.sendRequest(ExecuteCommandRequest.type, params, token);
  }
}

function checkTrust(): void {
  if (!vscode.workspace.isTrusted) {
    throw new Error("this runs the project's Python, so trust the workspace first");
  }
}

/** The server to start: the one that the user chose, the bundled one, or the one on the path. */
function binary(context: vscode.ExtensionContext): string {
  // Only the user's own settings count: a repository must not choose what is run.
  const chosen = vscode.workspace.getConfiguration("hotfuse").inspect<string>("serverPath")?.globalValue;
  const bundled = context.asAbsolutePath(
    process.platform === "win32" ? "server/hotfuse.exe" : "server/hotfuse",
  );
  if (chosen || !existsSync(bundled)) {
    return chosen || "hotfuse";
  }
  try {
    chmodSync(bundled, 0o755);
  } catch {
    // The extension is installed read-only, and such an installation keeps the file executable.
  }
  return bundled;
}

/** The settings that the user has set. Defaults are left out, so that hotfuse.toml decides those. */
function settings(): Record<string, unknown> {
  const all = vscode.workspace.getConfiguration("hotfuse");
  const value = (key: string) => all.inspect(key)?.workspaceValue ?? all.inspect(key)?.globalValue;
  return Object.fromEntries(KEYS.filter((key) => value(key) !== undefined).map((key) => [key, all.get(key)]));
}
