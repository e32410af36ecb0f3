/** Asks for the command to record or to tune. */

import { basename } from "node:path";
import * as vscode from "vscode";
import { chosenPython } from "./python";
import type { Server } from "./server";

const PLACEHOLDER = "<redacted>";

export class Prompt {
  /** What was typed in each folder, until it has run. It may hold a secret, so it is never stored. */
  private readonly typed = new Map<string, string>();

  constructor(private readonly server: Server) {}

  /** The command that ran last or that is set. If there is none, asks. */
  async lastOrAsk(file: vscode.Uri | undefined, title: string): Promise<string | undefined> {
    const { command } = await this.server.run("status", {}, file);
    return command ?? this.ask(file, title);
  }

  /** Asks what to run. The answer is empty or `undefined` if the user declines. */
  async ask(file: vscode.Uri | undefined, title: string): Promise<string | undefined> {
    const { root, command: last, redactedCommand } = await this.server.run("status", {}, file);
    const known = this.typed.get(root) ?? last ?? redactedCommand;
    const value = known ?? `${basename((await chosenPython(file)) ?? "python")} train.py`;
    const secretAt = value.indexOf(PLACEHOLDER);
    const command = await vscode.window.showInputBox({
      title,
      prompt:
        "The command that trains or runs your model, as in a terminal. It is stopped after a few steps.",
      value,
      valueSelection: secretAt < 0 ? undefined : [secretAt, secretAt + PLACEHOLDER.length],
      validateInput: (line) =>
        line.includes(PLACEHOLDER)
          ? `A recording keeps no secret. Type it in place of ${PLACEHOLDER}.`
          : null,
      ignoreFocusOut: true,
    });
    if (command) {
      this.typed.set(root, command);
    }
    return command;
  }

  /** Once a command has run, its recording remembers it, without its secrets. */
  forgetTyped(): void {
    this.typed.clear();
  }
}
