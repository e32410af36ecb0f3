/** The switch between time and memory, for hints, lenses, shading and the Hotspots view. */

import * as vscode from "vscode";

const SETTING = "hotspotsBy";

/** Changes the user's setting, or the workspace's if that would override it. */
export async function showCostAs(gauge: "time" | "memory"): Promise<void> {
  const settings = vscode.workspace.getConfiguration("hotfuse");
  const isSetByWorkspace = settings.inspect(SETTING)?.workspaceValue !== undefined;
  const { Global, Workspace } = vscode.ConfigurationTarget;
  await settings.update(SETTING, gauge, isSetByWorkspace ? Workspace : Global);
}
