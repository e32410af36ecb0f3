/** Wires the views and the commands to the server, which does all the analysis. */

import * as vscode from "vscode";
import { showHeat } from "./heat";
import { goToHotspot, showHotspots } from "./hotspots";
import { compare } from "./loop";
import { openOnnx } from "./onnx";
import { Panel, showError } from "./panel";
import { Server } from "./server";
import { browse, pickProfile, showStatus } from "./status";
import { Tune } from "./tune";

let running: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const server = new Server(context);
  running = server;
  const panel = new Panel(context.extensionUri);
  const tune = new Tune(server, panel);
  const commands: Record<string, (uri?: vscode.Uri) => unknown> = {
    openTune: () => tune.open(),
    tuneRun: () => tune.tuneRun(),
    openFirstRun: () => tune.openFirstRun(),
    openOnnx: (uri) => openOnnx(server, panel, uri),
    pickProfile: () => pickProfile(server),
    useAsProfile: (uri) => (uri ? server.selectProfile({ profile: uri.fsPath }) : browse(server)),
    nextHotspot: () => goToHotspot(server, 1),
    previousHotspot: () => goToHotspot(server, -1),
    recordRun: () => tune.record(),
    verifyFile: () => server.run("verify", {}),
    compareRuns: () => compare(server, panel, undefined, () => tune.open()),
    restart: () => server.client.restart(),
  };
  for (const [name, run] of Object.entries(commands)) {
    // A menu passes the file that was clicked. Other callers may pass anything.
    const guarded = (argument: unknown) =>
      Promise.resolve(run(argument instanceof vscode.Uri ? argument : undefined)).catch(showError);
    context.subscriptions.push(vscode.commands.registerCommand(`hotfuse.${name}`, guarded));
  }
  context.subscriptions.push(server, panel, showHeat(server), showHotspots(server), showStatus(server));
  await server.client.start();
}

export async function deactivate(): Promise<void> {
  await running?.client.dispose();
}
