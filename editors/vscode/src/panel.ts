/** The Tune panel: one webview that shows a page at a time. */

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { Button, Page, Request } from "./pages";

/** What a page's buttons and its items' links do. Items go by their positions in the page's list. */
export type Handlers = { [Action in Button["action"]]?: (ticked: number[]) => unknown } & {
  [Action in "goTo" | "goToFirst" | "verify"]?: (item: number, ticked: number[]) => unknown;
};

export class Panel implements vscode.Disposable {
  private view?: vscode.WebviewPanel;
  private current?: { page: Page; handlers: Handlers };
  private work?: vscode.CancellationTokenSource;

  constructor(private readonly root: vscode.Uri) {}

  show(page: Page, handlers: Handlers): void {
    this.view ??= this.create();
    this.view.reveal(undefined, false);
    this.update(page, handlers);
  }

  /** Replaces the page of an open panel, and leaves the focus where it is. */
  update(page: Page, handlers: Handlers): void {
    if (this.view) {
      this.current = { page, handlers };
      this.view.title = page.kind === "firstRun" ? "Get a profile" : "Tune";
      void this.view.webview.postMessage(page);
    }
  }

  isShowing(kind: Page["kind"]): boolean {
    return this.view !== undefined && this.current?.page.kind === kind;
  }

  /**
   * Shows progress until `work` ends, and gives its result. If the work fails or is cancelled, the panel
   * says so and the result is `undefined`. Starting new work cancels the previous one.
   */
  async busy<T>(
    title: string,
    work: (token: vscode.CancellationToken) => Promise<T>,
    back: () => unknown,
  ): Promise<T | undefined> {
    this.work?.cancel();
    const source = new vscode.CancellationTokenSource();
    this.work = source;
    this.show(
      { kind: "busy", title, lead: [], buttons: [{ label: "Cancel", action: "cancel" }] },
      { cancel: () => source.cancel() },
    );
    try {
      const result = await work(source.token);
      return this.work === source ? result : undefined;
    } catch (error) {
      if (this.work === source) {
        this.show(failurePage(title, error, source.token.isCancellationRequested), { tune: back });
      }
      return undefined;
    }
  }

  /** Opens a location in an editor beside the panel. */
  async open({ uri, range }: vscode.Location): Promise<void> {
    const other = vscode.window.visibleTextEditors.find(
      (editor) => editor.viewColumn !== this.view?.viewColumn,
    );
    await vscode.window.showTextDocument(uri, {
      selection: new vscode.Range(range.start, range.start),
      viewColumn: other?.viewColumn ?? vscode.ViewColumn.Beside,
    });
  }

  dispose(): void {
    this.view?.dispose();
  }

  private create(): vscode.WebviewPanel {
    const column = vscode.window.activeTextEditor ? vscode.ViewColumn.Beside : vscode.ViewColumn.Active;
    const localResourceRoots = ["media", "out"].map((folder) => vscode.Uri.joinPath(this.root, folder));
    const view = vscode.window.createWebviewPanel("hotfuse.tune", "Tune", column, {
      enableScripts: true,
      retainContextWhenHidden: true,
      localResourceRoots,
    });
    view.webview.html = this.html(view.webview);
    view.webview.onDidReceiveMessage((request: Request) => this.handle(request).catch(showError));
    view.onDidDispose(() => {
      this.work?.cancel();
      this.view = undefined;
      this.work = undefined;
    });
    return view;
  }

  private async handle(request: Request): Promise<void> {
    if (request.action === "ready") {
      await this.view?.webview.postMessage(this.current?.page);
    } else if ("item" in request) {
      await this.current?.handlers[request.action]?.(request.item, request.ticked);
    } else {
      await this.current?.handlers[request.action]?.(request.ticked);
    }
  }

  private html(webview: vscode.Webview): string {
    const nonce = randomUUID();
    const link = (path: string) => webview.asWebviewUri(vscode.Uri.joinPath(this.root, path)).toString();
    return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource}; script-src 'nonce-${nonce}'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="stylesheet" href="${link("media/panel.css")}">
<title>Tune</title>
</head>
<body><script nonce="${nonce}" src="${link("out/panel.js")}"></script></body>
</html>`;
  }
}

/** The page for work that ended with `error`. Its one button has the action `tune`. */
export function failurePage(title: string, error: unknown, isCancelled: boolean): Page {
  const [cause = "", ...output] = messageOf(error).split("\n");
  const buttons: Button[] = [{ label: "Back", action: "tune", isPrimary: true }];
  const outcome = isCancelled
    ? { title: "Cancelled", lead: [] }
    : { title: `${title} failed`, lead: [cause], output: output.join("\n") };
  return { kind: "message", buttons, ...outcome };
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function showError(error: unknown): void {
  // A notification would make a link of `[text](command:..)` in a file's name.
  void vscode.window.showErrorMessage(`hotfuse: ${messageOf(error).replaceAll("](", "] (")}`);
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}
