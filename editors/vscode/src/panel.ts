/** The Tune panel: one webview that shows a page at a time. */

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import { LSPErrorCodes, ResponseError } from "vscode-languageclient/node";
import { toOpen } from "./notebook";
import type { Button, ItemAction, Message, Page, Request } from "./pages";

/** What a page's buttons and its items' links do. Items go by their positions in the page's list. */
export type Handlers = { [Action in Button["action"]]?: (ticked: number[]) => unknown } & {
  [Action in ItemAction]?: (item: number, ticked: number[]) => unknown;
};

/** Work that goes on while the panel shows another page. */
export interface Background {
  readonly title: string;
  readonly page: Page;
  show(): void;
}

export class Panel implements vscode.Disposable {
  private view?: vscode.WebviewPanel;
  private current?: { page: Page; handlers: Handlers };
  /** Cancels the work that only the current page waits for. */
  private work?: vscode.CancellationTokenSource;
  private jobs: Background[] = [];

  constructor(
    private readonly root: vscode.Uri,
    private readonly showRule: (rule: string) => unknown,
  ) {}

  show(page: Page, handlers: Handlers): void {
    this.view ??= this.create();
    this.view.reveal(undefined, false);
    this.update(page, handlers);
  }

  /** Replaces the page of an open panel, and leaves the focus where it is. */
  update(page: Page, handlers: Handlers): void {
    if (this.view) {
      this.work?.cancel();
      this.current = { page, handlers };
      this.view.title = page.kind === "firstRun" ? "Get a profile" : "Tune";
      this.post({ page });
      this.postJobs();
    }
  }

  isShowing(page: Page | undefined): boolean {
    return this.view !== undefined && this.current?.page === page;
  }

  /** Makes every other page say that `job` is under way, and lead to it. */
  addJob(job: Background): void {
    this.jobs.push(job);
  }

  removeJob(job: Background): void {
    this.jobs = this.jobs.filter((other) => other !== job);
    this.postJobs();
  }

  /**
   * Shows progress until `work` ends, and gives its result. If the work fails or is cancelled, the panel
   * says so and the result is `undefined`. Leaving the page cancels the work, so it must be cheap to repeat.
   */
  async busy<T>(
    title: string,
    work: (token: vscode.CancellationToken) => Promise<T>,
    back: () => unknown,
  ): Promise<T | undefined> {
    const source = new vscode.CancellationTokenSource();
    const page = busyPage(title);
    this.show(page, { cancel: () => source.cancel() });
    this.work = source;
    try {
      const result = await work(source.token);
      return this.isShowing(page) ? result : undefined;
    } catch (error) {
      if (this.isShowing(page)) {
        this.update(failurePage(title, error), { tune: back });
      }
      return undefined;
    }
  }

  /** Opens a location in an editor beside the panel. */
  async open({ uri, range }: vscode.Location): Promise<void> {
    const other = vscode.window.visibleTextEditors.find(
      (editor) => editor.viewColumn !== this.view?.viewColumn,
    );
    await vscode.window.showTextDocument(await toOpen(uri), {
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
    });
    return view;
  }

  private post(message: Message): void {
    void this.view?.webview.postMessage(message);
  }

  private hiddenJobs(): Background[] {
    return this.jobs.filter((job) => !this.isShowing(job.page));
  }

  private postJobs(): void {
    this.post({ jobs: this.hiddenJobs().map((job) => job.title) });
  }

  private async handle(request: Request): Promise<void> {
    if (request.action === "ready") {
      if (this.current) {
        this.post({ page: this.current.page });
      }
      this.postJobs();
    } else if (request.action === "showRule") {
      await this.showRule(request.rule);
    } else if (request.action === "showJob") {
      this.hiddenJobs()[request.job]?.show();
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

export function busyPage(title: string): Page {
  return { kind: "busy", title, lead: [], buttons: [{ label: "Cancel", action: "cancel" }] };
}

/** The page for work that ended with `error`. After the `ways` to go on, it has a button for `tune`. */
export function failurePage(title: string, error: unknown, ways: Button[] = []): Page {
  const [cause = "", ...output] = messageOf(error).split("\n");
  const buttons: Button[] = [...ways, { label: "Back", action: "tune", isPrimary: ways.length === 0 }];
  const outcome = isCancellation(error)
    ? { title: "Cancelled", lead: [] }
    : { title: `${title} failed`, lead: [sentence(cause)], output: output.join("\n").trim() };
  return { kind: "message", buttons, ...outcome };
}

/** The user may have cancelled in the panel, or in the progress display of the status bar. */
export function isCancellation(error: unknown): boolean {
  const isFromServer = error instanceof ResponseError && error.code === LSPErrorCodes.RequestCancelled;
  return isFromServer || error instanceof vscode.CancellationError;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Shows the first line of an error, and gives the button that the user presses. */
export async function showError(error: unknown, ...buttons: string[]): Promise<string | undefined> {
  if (isCancellation(error)) {
    return undefined;
  }
  const [cause = ""] = messageOf(error).split("\n");
  // A notification would make a link of `[text](command:..)` in a file's name.
  return vscode.window.showErrorMessage(`hotfuse: ${cause.replaceAll("](", "] (")}`, ...buttons);
}

/** A phrase of the server's as a sentence. The name of a file keeps its case. */
export function sentence(phrase: string): string {
  return `${phrase.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase())}.`;
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}
