/** The panel's pages for recording a run. */

import * as vscode from "vscode";
import { comparisonPage } from "./comparison";
import { Job } from "./job";
import type { Button, Page } from "./pages";
import { type Handlers, messageOf, type Panel, sentence } from "./panel";
import type { Prompt } from "./prompt";
import type { RecordAnswer, RecordingProgress } from "./protocol";
import type { Server } from "./server";

const TITLE = "Record a profile";

export class Recorder {
  /** Set while a recording is under way. */
  private job?: Job;

  /** `back` shows the list. */
  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
    private readonly prompt: Prompt,
    private readonly back: () => unknown,
  ) {
    server.client.onNotification("hotfuse/recordingProgress", (progress: RecordingProgress) =>
      this.job?.update(progressPage(progress)),
    );
  }

  /** Asks for a command, and records it. `file` picks the workspace folder. */
  async ask(file: vscode.Uri | undefined): Promise<void> {
    await this.start(() => this.prompt.ask(file, TITLE), file);
  }

  /** Records the last command. */
  async again(file: vscode.Uri | undefined): Promise<void> {
    await this.start(() => this.prompt.lastOrAsk(file, TITLE), file);
  }

  /** Records a run, and compares it with the loaded profile if there is one. */
  private async start(
    choose: () => Promise<string | undefined>,
    file: vscode.Uri | undefined,
  ): Promise<void> {
    const command = this.job ? undefined : await choose();
    if (this.job || !command) {
      return this.job?.show();
    }
    const job = new Job(this.panel, "Recording", progressPage({ command: "", activity: "", output: "" }));
    this.job = job;
    try {
      // The script runs from disk, so unsaved edits must be saved first.
      await vscode.workspace.saveAll();
      const recorded = await this.server.run("record", { command }, file, job.token);
      this.prompt.forgetTyped();
      job.finish("The recording is done.", ...(await this.resultPage(recorded, file, job)));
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

  private async resultPage(
    { path, previous }: RecordAnswer,
    file: vscode.Uri | undefined,
    job: Job,
  ): Promise<[Page, Handlers]> {
    const folder = vscode.workspace.asRelativePath(path);
    const lead = [
      `The profile is in \`${folder}\`. Its costs appear in your source as soon as it has loaded.`,
    ];
    if (previous) {
      try {
        const comparison = await this.server.run(
          "compare",
          { before: previous, after: path },
          file,
          job.token,
        );
        return comparisonPage(comparison, this.back);
      } catch (error) {
        lead.push(sentence(`It was not compared with the one before: ${messageOf(error)}`));
      }
    }
    const buttons: Button[] = [{ label: "Tune", action: "tune", isPrimary: true }];
    return [{ kind: "message", title: "Recorded", lead, buttons }, { tune: this.back }];
  }
}

function progressPage(progress: RecordingProgress): Page {
  const lead = ["The recording goes on if you leave this page."];
  return {
    kind: "recording",
    title: "Recording",
    lead,
    buttons: [{ label: "Cancel", action: "cancel" }],
    progress,
  };
}
