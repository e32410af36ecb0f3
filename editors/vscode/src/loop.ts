/** The panel's pages for recording a run, and for comparing it with the one before. */

import * as vscode from "vscode";
import { ResponseError } from "vscode-languageclient/node";
import type { Changes } from "./pages";
import type { Panel } from "./panel";
import type { Change, CommandRequest, Commands } from "./protocol";
import type { Server } from "./server";

const N_ROWS = 8;
const FIRST_COMMAND = "python train.py";
const PLACEHOLDER = "<redacted>";

export async function recordAndCompare(
  server: Server,
  panel: Panel,
  file: vscode.Uri | undefined,
  back: () => unknown,
  choice: Commands["record"][0],
): Promise<void> {
  // The script runs from disk.
  await vscode.workspace.saveAll();
  const recorded = await panel.busy("Recording", (token) => record(server, choice, file, token), back);
  if (recorded === null) {
    await back();
  } else if (recorded?.previous) {
    await compare(server, panel, file, back, { before: recorded.previous, after: recorded.path });
  } else if (recorded) {
    const lead = [
      `The profile is in \`${recorded.path}\`. Its costs appear in your source as soon as it has loaded.`,
    ];
    panel.show(
      {
        kind: "message",
        title: "Recorded",
        lead,
        buttons: [{ label: "Tune", action: "tune", isPrimary: true }],
      },
      { tune: back },
    );
  }
}

/** Asks for the command if the server has none that it can run. `null` if the user declines. */
async function record(
  server: Server,
  choice: Commands["record"][0],
  file: vscode.Uri | undefined,
  token: vscode.CancellationToken,
): Promise<Commands["record"][1] | null> {
  try {
    return await server.run("record", choice, file, token);
  } catch (error) {
    const request = error instanceof ResponseError ? (error.data as CommandRequest | undefined) : undefined;
    if (!request?.needsCommand) {
      throw error;
    }
    const command = await promptForCommand(request.redactedCommand ?? FIRST_COMMAND);
    return command ? server.run("record", { command }, file, token) : null;
  }
}

/** The last command stays unnamed, so that it runs in its own folder again. `undefined` if the user declines. */
export async function askForCommand(server: Server, file: vscode.Uri | undefined) {
  const { command: last, redactedCommand } = await server.run("status", {}, file);
  const command = await promptForCommand(last ?? redactedCommand ?? FIRST_COMMAND);
  return command ? (command === last ? {} : { command }) : undefined;
}

function promptForCommand(value: string): Thenable<string | undefined> {
  const secretAt = value.indexOf(PLACEHOLDER);
  return vscode.window.showInputBox({
    title: "Record a profile",
    prompt: "The command that trains or runs your model. It is stopped after a few steps.",
    value,
    valueSelection: secretAt < 0 ? undefined : [secretAt, secretAt + PLACEHOLDER.length],
    validateInput: (typed) =>
      typed.includes(PLACEHOLDER) ? `A recording keeps no secret. Type it in place of ${PLACEHOLDER}.` : null,
    ignoreFocusOut: true,
  });
}

export async function compare(
  server: Server,
  panel: Panel,
  file: vscode.Uri | undefined,
  back: () => unknown,
  pair = {},
): Promise<void> {
  const comparison = await panel.busy("Comparing", (token) => server.run("compare", pair, file, token), back);
  if (!comparison) {
    return;
  }
  const title = (what: string) => `${what} with other calls, or a time beyond noise, ${comparison.period}`;
  const tables = [
    { title: title("Functions"), rows: largest(comparison.functions, (row) => row.function) },
    { title: title("Operators"), rows: largest(comparison.operators, (row) => row.op) },
  ];
  panel.show(
    {
      kind: "comparison",
      title: "Before and after",
      lead: [
        comparison.conclusion,
        ...comparison.summary,
        ...comparison.warnings.map((warning) => `Warning: ${warning}.`),
      ],
      tables,
      buttons: [
        { label: "Tune further", action: "tune", isPrimary: true },
        { label: "Save the full report…", action: "openComparison" },
      ],
    },
    { tune: back, openComparison: () => saveCopy(vscode.Uri.file(comparison.htmlPath)) },
  );
}

/** Regressions first. */
function largest<Row extends Change>(all: Row[], name: (row: Row) => string): Changes["rows"] {
  const change = (row: Row) => row.after_us_per_step - row.before_us_per_step;
  return all
    .filter((row) => change(row) && !row.within_noise)
    .sort((a, b) => Math.abs(change(b)) - Math.abs(change(a)))
    .slice(0, N_ROWS)
    .sort((a, b) => change(b) - change(a))
    .map((row) => ({ name: name(row), before: row.before_us_per_step, after: row.after_us_per_step }));
}

/** The page may be on another machine than the browser. */
async function saveCopy(page: vscode.Uri): Promise<void> {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const copy = await vscode.window.showSaveDialog({
    defaultUri: folder && vscode.Uri.joinPath(folder, "comparison.html"),
  });
  if (copy) {
    await vscode.workspace.fs.copy(page, copy, { overwrite: true });
  }
}
