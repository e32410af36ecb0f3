/** Shades hot expressions, in the text and in the overview ruler. */

import * as vscode from "vscode";
import type { Server } from "./server";

const LEVELS = [1, 2, 3, 4];
/** Shades move with the text by themselves, so asking can wait for a pause in typing. */
const TYPING_PAUSE_MS = 150;

export function showHeat(server: Server): vscode.Disposable {
  const styles = LEVELS.map((level) =>
    vscode.window.createTextEditorDecorationType({
      backgroundColor: new vscode.ThemeColor(`hotfuse.heat${level}`),
      border: level > 2 ? "1px solid" : undefined,
      borderColor: new vscode.ThemeColor("hotfuse.heatBorder"),
      overviewRulerColor: new vscode.ThemeColor(level > 2 ? "hotfuse.hot" : "hotfuse.heat3"),
      overviewRulerLane: vscode.OverviewRulerLane.Left,
      rangeBehavior: vscode.DecorationRangeBehavior.ClosedClosed,
    }),
  );

  async function shade(editor: vscode.TextEditor): Promise<void> {
    const isOn = server.isRunning && vscode.workspace.getConfiguration("hotfuse").get("shading");
    const heat = isOn ? await server.run("heat", {}, editor.document.uri) : null;
    // After an edit, a newer request is on its way.
    if (heat && heat.version !== editor.document.version) {
      return;
    }
    for (const [index, style] of styles.entries()) {
      const shades = heat?.shades.filter((shade) => shade.level === LEVELS[index]) ?? [];
      editor.setDecorations(
        style,
        shades.map((shade) => server.client.protocol2CodeConverter.asRange(shade.range)),
      );
    }
  }

  let timer: NodeJS.Timeout | undefined;
  function refresh(): void {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const editors = vscode.window.visibleTextEditors.filter(
        (editor) => editor.document.languageId === "python",
      );
      // A request fails only while the server restarts, and a restart ends with another refresh.
      void Promise.allSettled(editors.map(shade));
    }, TYPING_PAUSE_MS);
  }

  return vscode.Disposable.from(
    ...styles,
    server.onDidChange(refresh),
    vscode.window.onDidChangeVisibleTextEditors(refresh),
    vscode.workspace.onDidChangeTextDocument((event) => {
      if (event.document.languageId === "python") {
        refresh();
      }
    }),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("hotfuse.shading")) {
        refresh();
      }
    }),
  );
}
