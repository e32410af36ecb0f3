/** The panel's pages for tuning a run: its progress, and its result with Apply and Undo. */

import * as vscode from "vscode";
import { LSPErrorCodes, ResponseError } from "vscode-languageclient/node";
import { askForCommand, withCommand } from "./loop";
import type { Button, Page } from "./pages";
import { counted, failurePage, type Handlers, messageOf, type Panel } from "./panel";
import type { Goal, RecordArgs, RunTuningArgs, TuningProgress, TuningView } from "./protocol";
import type { Server } from "./server";

const TITLE = "Tune the run";
const NOT_STARTED: TuningProgress = { command: "", announcement: "", lines: [], percent: 0 };

/** A tuning takes minutes, so it goes on while the panel shows another page, or is closed. */
export class Tuner {
  /** Set while a tuning is under way. */
  private progress?: TuningProgress;
  private result?: TuningView;
  private isWriting = false;

  /** `back` shows the list. */
  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
    private readonly back: () => unknown,
  ) {
    server.client.onNotification("hotfuse/tuningProgress", (progress: TuningProgress) => {
      if (this.progress) {
        this.progress = progress;
        if (panel.isShowing("tuning")) {
          panel.update(...this.progressPage(progress));
        }
      }
    });
  }

  /** The buttons that lead here from another page. The first is that page's main button. */
  buttons(): Button[] {
    if (this.progress) {
      return [{ label: "Show the progress", action: "tuneRun", isPrimary: true }];
    }
    const start: Button = { label: TITLE, action: "tuneRun", isPrimary: true };
    const last: Button = { label: "Last result", action: "showResult" };
    return vscode.workspace.isTrusted ? [start, ...(this.result ? [last] : [])] : [];
  }

  /** What the {@link buttons} do. `file` picks the workspace folder. */
  handlers(file: vscode.Uri | undefined): Handlers {
    return {
      tuneRun: () => this.start({}, file),
      showResult: () => this.result && this.panel.show(...this.resultPage(this.result)),
    };
  }

  /** Asks for a command, and tunes it. */
  async ask(file: vscode.Uri | undefined): Promise<void> {
    const choice = this.progress ? {} : await askForCommand(this.server, file, TITLE);
    if (choice) {
      await this.start(choice, file);
    }
  }

  private async start(choice: RecordArgs, file: vscode.Uri | undefined): Promise<void> {
    const isUnderWay = this.progress !== undefined;
    this.progress ??= NOT_STARTED;
    this.panel.show(...this.progressPage(this.progress));
    if (isUnderWay) {
      return;
    }
    const run = (chosen: RecordArgs) => this.server.run("runTuning", { ...chosen, ...options() }, file);
    try {
      // The script runs from disk, so unsaved edits must be saved first.
      await vscode.workspace.saveAll();
      const result = await withCommand(run, choice, TITLE);
      this.progress = undefined;
      if (result) {
        this.result = result;
        await this.finish(result.conclusion, ...this.resultPage(result));
      } else {
        await this.back();
      }
    } catch (error) {
      this.progress = undefined;
      const isCancelled = error instanceof ResponseError && error.code === LSPErrorCodes.RequestCancelled;
      const page = failurePage("Tuning", error, isCancelled);
      await this.finish(`${page.title}.`, page, { tune: this.back });
    }
  }

  /** Shows the last page without taking the focus. If the user has left the progress, offers it. */
  private async finish(news: string, page: Page, handlers: Handlers): Promise<void> {
    if (this.panel.isShowing("tuning")) {
      this.panel.update(page, handlers);
    } else if (await vscode.window.showInformationMessage(`hotfuse: ${news}`, "Show")) {
      this.panel.show(page, handlers);
    }
  }

  private progressPage(progress: TuningProgress): [Page, Handlers] {
    const buttons: Button[] = [{ label: "Stop, and keep what is proved", action: "cancel" }];
    return [
      { kind: "tuning", title: "Tuning the run", lead: [], buttons, progress },
      // A cancelled request could not answer with what is proved, so the server's work is stopped.
      { cancel: () => this.server.run("cancel", {}) },
    ];
  }

  private resultPage(result: TuningView, refusal?: string): [Page, Handlers] {
    const { applied, files, places } = result;
    const fixes = counted(result.candidates.filter(({ kept }) => kept).length, "fix", "fixes");
    const names = files.map((file) => `\`${file}\``).join(", ");
    const lead = [result.conclusion];
    const buttons: Button[] = [{ label: "Back", action: "tune" }];
    let title = "Nothing to apply";
    if (applied) {
      title = `Applied ${fixes}`;
      lead.push(`Saved ${names}. Undo takes all of it back.`);
      buttons.unshift({ label: "Undo", action: "undo" });
    } else if (files.length > 0) {
      title = `${fixes} to apply`;
      lead.push(`Nothing is written yet. Apply writes ${names}.`);
      buttons.unshift({ label: "Apply", action: "apply", isPrimary: true });
    }
    return [
      { kind: "tuned", title, lead, buttons, result, refusal },
      {
        apply: () => this.write("applyTuning", result),
        undo: () => this.write("undoTuning", result),
        tune: this.back,
        goTo: async (index) => {
          const location = places[index]?.location;
          if (location) {
            await this.panel.open(this.server.client.protocol2CodeConverter.asLocation(location));
          }
        },
      },
    ];
  }

  private async write(command: "applyTuning" | "undoTuning", shown: TuningView): Promise<void> {
    if (this.isWriting) {
      return;
    }
    this.isWriting = true;
    try {
      // A notification may lead to the page of an earlier tuning, and the server has only the last.
      if (shown === this.result) {
        this.result = await this.server.run(command, {});
      }
      this.panel.update(...this.resultPage(this.result ?? shown));
    } catch (error) {
      this.panel.update(...this.resultPage(shown, messageOf(error)));
    } finally {
      this.isWriting = false;
    }
  }
}

function options(): RunTuningArgs {
  const settings = vscode.workspace.getConfiguration("hotfuse");
  return { goal: settings.get<Goal>("tuneGoal"), budget: settings.get<number>("tuneBudget") };
}
