/** Shows the server's Markdown pages, the report and the rules' pages, in VS Code's preview. */

import { mkdir, readFile, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative, sep } from "node:path";
import * as vscode from "vscode";

const FILE_LINK = /\]\(<(file:[^>]*)>\)/g;

export async function preview(page: vscode.Uri): Promise<void> {
  const text = await readFile(page.fsPath, "utf8");
  // The preview does not draw a link to a `file:` address, so it gets a copy with relative links.
  const folder = join(dirname(page.fsPath), "preview");
  const linked = text.replace(FILE_LINK, (_, address: string) => `](<${relativeLink(folder, address)}>)`);
  const copy = join(folder, basename(page.fsPath));
  await mkdir(folder, { recursive: true });
  await writeFile(copy, linked, { mode: 0o600 });
  await vscode.commands.executeCommand("markdown.showPreview", vscode.Uri.file(copy));
}

function relativeLink(folder: string, address: string): string {
  const { fsPath, fragment } = vscode.Uri.parse(address);
  const path = relative(folder, fsPath).split(sep).map(encodeURIComponent).join("/");
  return `${path}#${fragment}`;
}

/** Makes the link of a diagnostic open the rule's page as a preview, and not as text. */
export function linkToPreview(diagnostic: vscode.Diagnostic, file: vscode.Uri): void {
  if (typeof diagnostic.code === "object") {
    const argument = { uri: file.toString(), rule: diagnostic.code.value };
    const query = encodeURIComponent(JSON.stringify([argument]));
    diagnostic.code.target = vscode.Uri.from({ scheme: "command", path: "hotfuse.showRule", query });
  }
}
