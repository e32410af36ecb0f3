/** The Python interpreter that the user has chosen in VS Code. */

import { resolve } from "node:path";
import * as vscode from "vscode";

/** The part of the Python extension's API that is used here. */
interface PythonApi {
  environments: {
    getActiveEnvironmentPath(resource?: vscode.Uri): { path: string };
    resolveEnvironment(path: { path: string }): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
  };
}

function pythonExtension(): vscode.Extension<PythonApi> | undefined {
  return vscode.extensions.getExtension<PythonApi>("ms-python.python");
}

/** The path of the interpreter for the workspace folder of `file`. */
export async function chosenPython(file: vscode.Uri | undefined): Promise<string | undefined> {
  const around = file && vscode.workspace.getWorkspaceFolder(file);
  const folder = (around ?? vscode.workspace.workspaceFolders?.[0])?.uri;
  // If the Python extension is broken, the server still finds an environment by itself.
  const selected = await selectedInExtension(folder).catch(() => undefined);
  return selected ?? defaultInterpreter(folder);
}

async function selectedInExtension(folder: vscode.Uri | undefined): Promise<string | undefined> {
  const environments = (await pythonExtension()?.activate())?.environments;
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
  return selected?.executable.uri?.fsPath;
}

function defaultInterpreter(folder: vscode.Uri | undefined): string | undefined {
  const path = vscode.workspace.getConfiguration("python", folder).get<string>("defaultInterpreterPath");
  const root = folder?.fsPath ?? "";
  return path
    ? resolve(
        root,
        path.replace("${workspaceFolder}", () => root),
      )
    : undefined;
}

/** Opens the place where the interpreter is chosen. hotfuse's own setting overrides the Python extension. */
export async function choosePython(): Promise<void> {
  if (pythonExtension() && !vscode.workspace.getConfiguration("hotfuse").get("environment")) {
    await vscode.commands.executeCommand("python.setInterpreter");
  } else {
    await vscode.commands.executeCommand("workbench.action.openSettings", "hotfuse.environment");
  }
}
