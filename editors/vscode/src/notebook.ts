/** The cells of notebooks. The server does the rest, through the protocol's notebook messages. */

import * as vscode from "vscode";

export const CELLS = { language: "python", scheme: "vscode-notebook-cell" };

/**
 * The address to open for one that the server gave.
 *
 * Only an open notebook's cells have addresses, so the server names others as `train.ipynb#cell3`.
 */
export async function toOpen(uri: vscode.Uri): Promise<vscode.Uri> {
  const number = /^cell(\d+)$/.exec(uri.fragment)?.[1];
  if (!number) {
    return uri;
  }
  const notebook = await vscode.workspace.openNotebookDocument(uri.with({ fragment: "" }));
  return notebook.cellAt(Number(number) - 1).document.uri;
}

/** Opens a place that the server gave, which may be in a closed notebook. */
export async function openPlace(uri: vscode.Uri, options: vscode.TextDocumentShowOptions): Promise<void> {
  await vscode.commands.executeCommand("vscode.open", await toOpen(uri), options);
}

export function isNotebook(name: string): boolean {
  return name.toLowerCase().endsWith(".ipynb");
}
