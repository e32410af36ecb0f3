/** Wires the views and the commands to the server, which does all the analysis. */

import * as vscode from "vscode";
import { State } from "vscode-languageclient/node";
import { compareNewest } from "./comparison";
import { showCostAs } from "./gauge";
import { showHeat } from "./heat";
import { goToHotspot, SHOW_ADVICE, showHotspots } from "./hotspots";
import { openOnnx } from "./onnx";
import { Panel, showError } from "./panel";
import { browse, Choices, pickProfile } from "./picker";
import { Server } from "./server";
import { showStatus } from "./status";
import { Tune } from "./tune";

let running: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const server = new Server(context);
  running = server;
  const panel = new Panel(context.extensionUri, (rule) => server.run("showRule", { rule }));
  const tune = new Tune(server, panel);
  const choices = new Choices(server, context.workspaceState);
  const commands: Record<string, (uri?: vscode.Uri) => unknown> = {
    openTune: () => tune.open(),
    tuneRun: () => tune.tuneRun(),
    openFirstRun: () => tune.openFirstRun(),
    openOnnx: (uri) => openOnnx(server, panel, uri),
    pickProfile: () => pickProfile(server),
    useAsProfile: (uri) => (uri ? server.run("selectProfile", { profile: uri.fsPath }, uri) : browse(server)),
    nextHotspot: () => goToHotspot(server, 1),
    previousHotspot: () => goToHotspot(server, -1),
    showMemory: () => showCostAs("memory"),
    showTime: () => showCostAs("time"),
    recordRun: () => tune.record(),
    verifyFile: () => vscode.commands.executeCommand("hotfuse.verify"),
    compareRuns: () => compareNewest(server, panel, () => tune.open()),
    restart: () => server.client.restart(),
  };
  for (const [name, run] of Object.entries(commands)) {
    // A menu passes the file that was clicked. Other callers may pass anything.
    const guarded = (argument: unknown) =>
      Promise.resolve(run(argument instanceof vscode.Uri ? argument : undefined)).catch(
        (error: unknown) => void showError(error),
      );
    context.subscriptions.push(vscode.commands.registerCommand(`hotfuse.${name}`, guarded));
  }
  context.subscriptions.push(
    server,
    panel,
    tune,
    showHeat(server),
    showHotspots(server),
    showStatus(server, choices),
    vscode.commands.registerCommand(SHOW_ADVICE, (rule: string) => tune.open({ rule })),
    server.client.onDidChangeState(({ newState }) => newState === State.Running && choices.restore()),
  );
  await server.client.start();
}

export async function deactivate(): Promise<void> {
  await running?.client.dispose();
}
