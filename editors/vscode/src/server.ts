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
import type { Commands, Extensions, ProfileChoice } from "./protocol";

/** The settings that the server knows. */
const KEYS = [
  "command",
  "environment",
  "hintThreshold",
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
    const hotfuse: Extensions = { didChange: true, codeLenses: true, tuningProgress: true };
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
  private readonly listener: vscode.Disposable;

  constructor(context: vscode.ExtensionContext) {
    this.client = new LanguageClient(
      "hotfuse",
      { command: binary(context), args: ["server"] },
      {
        documentSelector: [
          { language: "python", scheme: "file" },
          { language: "python", scheme: "untitled" },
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
          executeCommand: (command, args, next) => {
            checkTrust(command);
            return next(command, args) as unknown;
          },
        },
      },
    );
    this.client.registerFeature(OWN_CAPABILITIES);
    this.client.onNotification("hotfuse/didChange", () => this.changed.fire());
    this.client.onDidChangeState(() => this.changed.fire());
    this.listener = vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("hotfuse") && this.isRunning) {
        void this.client.sendNotification(DidChangeConfigurationNotification.type, { settings: null });
      }
    });
  }

  get isRunning(): boolean {
    return this.client.state === State.Running;
  }

  /** Runs a command. `file` picks the workspace folder, and defaults to the one being edited. */
  async run<Name extends keyof Commands>(
    name: Name,
    argument: Commands[Name]["arguments"],
    file = vscode.window.activeTextEditor?.document.uri,
    token?: vscode.CancellationToken,
  ): Promise<Commands[Name]["result"]> {
    const uri = file && this.client.code2ProtocolConverter.asUri(file);
    return (await this.execute(`hotfuse.${name}`, { uri, ...argument }, token)) as Commands[Name]["result"];
  }

  async selectProfile(choice: ProfileChoice): Promise<void> {
    await this.execute("hotfuse.selectProfile", choice);
  }

  dispose(): void {
    this.listener.dispose();
    this.changed.dispose();
  }

  private async execute(
    command: string,
    argument: object,
    token?: vscode.CancellationToken,
  ): Promise<unknown> {
    checkTrust(command);
    return this.client.sendRequest(ExecuteCommandRequest.type, { command, arguments: [argument] }, token);
  }
}

function checkTrust(command: string): void {
  if (NEED_TRUST.includes(command) && !vscode.workspace.isTrusted) {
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
