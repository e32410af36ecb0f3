/** The panel's pages for tuning a run: its progress, and its result with Apply and Undo. */

import * as vscode from "vscode";
import { Job } from "./job";
import type { Button, Page } from "./pages";
import { counted, type Handlers, messageOf, type Panel } from "./panel";
import type { Prompt } from "./prompt";
import type { Goal, RunTuningArgs, TuningProgress, TuningView } from "./protocol";
import type { Server } from "./server";

const TITLE = "Tune the run";
const NOT_STARTED: TuningProgress = { command: "", announcement: "", lines: [], percent: 0 };

export class Tuner {
  /** Set while a tuning is under way. */
  private job?: Job;
  private result?: TuningView;
  private isWriting = false;

  /** `back` shows the list. */
  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
    private readonly prompt: Prompt,
    private readonly back: () => unknown,
  ) {
    server.client.onNotification("hotfuse/tuningProgress", (progress: TuningProgress) =>
      this.job?.update(progressPage(progress)),
    );
  }

  /** The buttons that lead here from another page. The first is that page's main button. */
  buttons(): Button[] {
    const start: Button = { label: TITLE, action: "tuneRun", isPrimary: true };
    const last: Button = { label: "Last result", action: "showResult" };
    return vscode.workspace.isTrusted ? [start, ...(this.result ? [last] : [])] : [];
  }

  /** What the {@link buttons} do. `file` picks the workspace folder. */
  handlers(file: vscode.Uri | undefined): Handlers {
    return {
      tuneRun: () => this.start(() => this.prompt.lastOrAsk(file, TITLE), file),
      showResult: () => this.result && this.panel.show(...this.resultPage(this.result)),
    };
  }

  /** Asks for a command, and tunes it. */
  async ask(file: vscode.Uri | undefined): Promise<void> {
    await this.start(() => this.prompt.ask(file, TITLE), file);
  }

  private async start(
    choose: () => Promise<string | undefined>,
    file: vscode.Uri | undefined,
  ): Promise<void> {
    const command = this.job ? undefined : await choose();
    if (this.job || !command) {
      return this.job?.show();
    }
    // A cancelled request could not answer with what is proved, so the server's work is stopped.
    const job = new Job(this.panel, "Tuning", progressPage(NOT_STARTED), () => this.server.run("cancel", {}));
    this.job = job;
    try {
      // The script runs from disk, so unsaved edits must be saved first.
      await vscode.workspace.saveAll();
      this.result = await this.server.run("runTuning", { command, ...options() }, file);
      this.prompt.forgetTyped();
      job.finish(this.result.conclusion, ...this.resultPage(this.result));
    } catch (error) {
      job.fail(error, {
        back: this.back,
        retry: () => this.start(() => Promise.resolve(command), file),
        changeCommand: () => this.ask(file),
      });
    } finally {
      this.job = undefined;
    }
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

function progressPage(progress: TuningProgress): Page {
  const buttons: Button[] = [{ label: "Stop, and keep what is proved", action: "cancel" }];
  return { kind: "tuning", title: "Tuning the run", lead: [], buttons, progress };
}

function options(): RunTuningArgs {
  const settings = vscode.workspace.getConfiguration("hotfuse");
  return { goal: settings.get<Goal>("tuneGoal"), budget: settings.get<number>("tuneBudget") };
}
