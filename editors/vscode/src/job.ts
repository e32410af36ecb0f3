/** Long work, which only the user may cancel. */

import * as vscode from "vscode";
import type { Button, Page } from "./pages";
import { type Background, busyPage, failurePage, type Handlers, isCancellation, type Panel } from "./panel";
import { choosePython } from "./python";

/** What the user can do after a job has failed. */
export interface WaysOn {
  back: () => unknown;
  retry: () => unknown;
  /** Only for a job that runs a command of the user's. */
  changeCommand?: () => unknown;
}

/** A job goes on while the panel shows another page, or is closed. */
export class Job implements Background {
  private readonly cancellation = new vscode.CancellationTokenSource();
  readonly token = this.cancellation.token;

  /** Shows the job's `page`. Its button `cancel` calls `stop`, or else cancels the token. */
  constructor(
    private readonly panel: Panel,
    readonly title: string,
    public page = busyPage(title),
    private readonly stop = (): unknown => this.cancellation.cancel(),
  ) {
    panel.addJob(this);
    this.show();
  }

  show(): void {
    this.panel.show(this.page, { cancel: this.stop });
  }

  update(page: Page): void {
    const wasShown = this.panel.isShowing(this.page);
    this.page = page;
    if (wasShown) {
      this.panel.update(page, { cancel: this.stop });
    }
  }

  /** Ends the job, and says whether the panel still has its page, which the caller must then replace. */
  end(): boolean {
    this.panel.removeJob(this);
    return this.panel.isShowing(this.page);
  }

  /** Ends the job with a last page, without taking the focus. If the user has left, offers that page. */
  finish(news: string, page: Page, handlers: Handlers): void {
    if (this.end()) {
      this.panel.update(page, handlers);
    } else {
      const answer = vscode.window.showInformationMessage(`hotfuse: ${news}`, "Show");
      void answer.then((button) => button && this.panel.show(page, handlers));
    }
  }

  /** Ends a job that runs Python with the page for `error`. */
  fail(error: unknown, { back, retry, changeCommand }: WaysOn): void {
    const ways: Button[] = [{ label: "Try again", action: "retry", isPrimary: true }];
    if (changeCommand) {
      ways.push({ label: "Change the command…", action: "changeCommand" });
    }
    if (!isCancellation(error)) {
      ways.push({ label: "Choose the Python…", action: "choosePython" });
    }
    const page = failurePage(this.title, error, ways);
    this.finish(`${page.title}.`, page, { tune: back, retry, changeCommand, choosePython });
  }
}
