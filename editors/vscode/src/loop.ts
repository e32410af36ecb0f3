/** The panel's pages for recording a run, and for comparing it with the one before. */

import * as vscode from "vscode";
import type { Changes } from "./pages";
import type { Panel } from "./panel";
import type { Change, Commands } from "./protocol";
import type { Server } from "./server";

const N_ROWS = 8;

export async function recordAndCompare(
  server: Server,
  panel: Panel,
  file: vscode.Uri | undefined,
  back: () => unknown,
  choice: Commands["record"][0],
): Promise<void> {
  // The script runs from disk.
  await vscode.workspace.saveAll();
  const recorded = await panel.busy("Recording", (token) => server.run("record", choice, file, token), back);
  if (recorded?.previous) {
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

/** The last command stays unnamed, so that it runs in its own folder again. `undefined` if the user declines. */
export async function askForCommand(server: Server, file: vscode.Uri | undefined) {
  const last = (await server.run("status", {}, file)).command;
  const command = await vscode.window.showInputBox({
    title: "Record a profile",
    prompt: "The command that trains or runs your model. It is stopped after a few steps.",
    value: last ?? "python train.py",
    ignoreFocusOut: true,
  });
  return command ? (command === last ? {} : { command }) : undefined;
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
  const title = (what: string) => `${what} that changed most, ${comparison.period}`;
  const tables = [
    { title: title("Functions"), rows: largest(comparison.functions, (row) => row.function) },
    { title: title("Operators"), rows: largest(comparison.operators, (row) => row.op) },
  ];
  panel.show(
    {
      kind: "comparison",
      title: "Before and after",
      lead: [...comparison.summary, ...comparison.warnings.map((warning) => `Warning: ${warning}.`)],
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
    .filter(change)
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
