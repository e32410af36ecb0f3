/** The panel's pages for recording a run, and for comparing it with the one before. */

import * as vscode from "vscode";
import { ResponseError } from "vscode-languageclient/node";
import type { Changes } from "./pages";
import type { Panel } from "./panel";
import type { CommandRequest, CompareArgs, RecordArgs } from "./protocol";
import type { Server } from "./server";

const FIRST_COMMAND = "python train.py";
const PLACEHOLDER = "<redacted>";
const RECORD_TITLE = "Record a profile";

/** Records a run, and compares it with the loaded profile if there is one. `back` leaves the page. */
export async function recordAndCompare(
  server: Server,
  panel: Panel,
  file: vscode.Uri | undefined,
  back: () => unknown,
  choice: RecordArgs,
): Promise<void> {
  // The script runs from disk, so unsaved edits must be saved first.
  await vscode.workspace.saveAll();
  const record = (token: vscode.CancellationToken) =>
    withCommand((chosen) => server.run("record", chosen, file, token), choice, RECORD_TITLE);
  const recorded = await panel.busy("Recording", record, back);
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

/** Calls `run`, and asks for the command if the server has none. Gives `null` if the user declines. */
export async function withCommand<T>(
  run: (choice: RecordArgs) => Promise<T>,
  choice: RecordArgs,
  title: string,
): Promise<T | null> {
  try {
    return await run(choice);
  } catch (error) {
    const request = error instanceof ResponseError ? (error.data as CommandRequest | undefined) : undefined;
    if (!request?.needsCommand) {
      throw error;
    }
    const command = await promptForCommand(request.redactedCommand ?? FIRST_COMMAND, title);
    return command ? run({ command }) : null;
  }
}

/**
 * Asks what to run, and gives `undefined` if the user declines. If the answer is the last command,
 * the arguments leave it out, so that the server runs it in the same folder as last time.
 */
export async function askForCommand(
  server: Server,
  file: vscode.Uri | undefined,
  title = RECORD_TITLE,
): Promise<RecordArgs | undefined> {
  const { command: last, redactedCommand } = await server.run("status", {}, file);
  const command = await promptForCommand(last ?? redactedCommand ?? FIRST_COMMAND, title);
  if (!command) {
    return undefined;
  }
  return command === last ? {} : { command };
}

function promptForCommand(value: string, title: string): Thenable<string | undefined> {
  const secretAt = value.indexOf(PLACEHOLDER);
  return vscode.window.showInputBox({
    title,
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
  pair: CompareArgs = {},
): Promise<void> {
  const comparison = await panel.busy("Comparing", (token) => server.run("compare", pair, file, token), back);
  if (!comparison) {
    return;
  }
  const title = (what: string) => `${what} with other calls, or a time beyond noise, ${comparison.period}`;
  const { largest, htmlPath } = comparison;
  const tables = [
    { title: title("Functions"), rows: largest.functions.map((row) => changeRow(row.function, row)) },
    { title: title("Operators"), rows: largest.operators.map((row) => changeRow(row.op, row)) },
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
    { tune: back, openComparison: () => saveCopy(htmlPath) },
  );
}

function changeRow(
  name: string,
  times: { before_us_per_step: number; after_us_per_step: number },
): Changes["rows"][number] {
  return { name, before: times.before_us_per_step, after: times.after_us_per_step };
}

/** Saves the report where the user says. Opening it directly would fail over Remote-SSH. */
async function saveCopy(page: string | null): Promise<void> {
  if (page === null) {
    throw new Error("the report cannot be written to your cache folder");
  }
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const copy = await vscode.window.showSaveDialog({
    defaultUri: folder && vscode.Uri.joinPath(folder, "comparison.html"),
  });
  if (copy) {
    await vscode.workspace.fs.copy(vscode.Uri.file(page), copy, { overwrite: true });
  }
}
