//! Notebooks through the language server, with a synthetic profile.

use serde_json::{Value, json};

use crate::support::client::{Client, apply, range};
use crate::support::notebook::{notebook, sources};
use crate::support::trace::trace;
use crate::support::{Project, list, text};

const CELLS: [&str; 4] = [
    "md:# 模",
    "!ls\nimport torch",
    "def swish(x):\n    return x * torch.sigmoid(x)",
    "\ny = swish(x)\nz = y.relu()",
];
/// The files have the names that ipykernel gives to the last two of [`CELLS`].
const TREE: &str = "
frame /tmp/ipykernel_9/1028432701.py(1): <module>
  frame /tmp/ipykernel_9/2730420826.py(1): swish
    builtin sigmoid
      op aten::sigmoid; kernel 30
    op aten::mul; kernel 50
frame /tmp/ipykernel_9/1028432701.py(1): <module>
  builtin relu
    op aten::relu; kernel 20
";

fn project(cells: &[&str]) -> Project {
    Project::new()
        .with("a.ipynb", notebook(cells))
        .with("run.pt.trace.json", trace(TREE))
}

fn start(project: &Project) -> Client {
    let capabilities = json!({
        "notebookDocument": { "synchronization": {} },
        "workspace": { "workspaceEdit": { "documentChanges": true } },
    });
    let mut client = Client::start(project, json!({ "capabilities": capabilities }));
    client.message_saying("run.pt.trace.json");
    client
}

fn uri(cell_idx: usize) -> String {
    format!("vscode-notebook-cell:/a.ipynb#W{cell_idx}sZmlsZQ%3D%3D")
}

fn cells(indices: &[usize]) -> Value {
    let cell = |&cell_idx: &usize| json!({ "kind": 2, "document": uri(cell_idx) });
    indices.iter().map(cell).collect()
}

/// Opens [`CELLS`], and waits until the finding has its cost.
fn open(client: &mut Client) -> Value {
    let document = |(cell_idx, source): (usize, &str)| {
        let language = if cell_idx == 0 { "markdown" } else { "python" };
        json!({ "uri": uri(cell_idx), "languageId": language, "version": 5, "text": source })
    };
    let mut opened = client.document("a.ipynb");
    opened["cells"] = cells(&[0, 1, 2, 3]);
    let documents: Value = CELLS.into_iter().enumerate().map(document).collect();
    let params = json!({ "notebookDocument": opened, "cellTextDocuments": documents });
    client.notify("notebookDocument/didOpen", params);
    client.published(|params| params["diagnostics"].to_string().contains("80"))
}

fn change(client: &mut Client, cells: Value) {
    let document = client.document("a.ipynb");
    let params = json!({ "notebookDocument": document, "change": { "cells": cells } });
    client.notify("notebookDocument/didChange", params);
}

fn ask(client: &mut Client, method: &str, cell_idx: usize, mut params: Value) -> Value {
    params["textDocument"] = json!({ "uri": uri(cell_idx) });
    client.request(&format!("textDocument/{method}"), params)
}

fn command(client: &mut Client, name: &str, argument: Value) -> Value {
    let params = json!({ "command": format!("hotfuse.{name}"), "arguments": [argument] });
    client.request("workspace/executeCommand", params)
}

fn hinted_lines(client: &mut Client, cell_idx: usize) -> Value {
    let whole = json!({ "range": range((0, 0), (99, 0)) });
    let hints = ask(client, "inlayHint", cell_idx, whole);
    let lines = list(&hints).iter().map(|hint| &hint["position"]["line"]);
    lines.cloned().collect()
}

fn actions(client: &mut Client, cell_idx: usize, context: Value) -> Vec<Value> {
    let params = json!({ "range": range((1, 12), (1, 12)), "context": context });
    list(&ask(client, "codeAction", cell_idx, params)).to_vec()
}

#[test]
fn each_cell_gets_its_own_findings_costs_and_edits() {
    let project = project(&CELLS);
    let mut client = start(&project);
    assert!(client.capabilities["notebookDocumentSync"].is_object());
    let published = open(&mut client);
    assert_eq!(published["uri"], uri(2));
    assert_eq!(published["version"], 5);
    assert_eq!(published["diagnostics"][0]["range"]["start"]["line"], 1);

    assert_eq!(hinted_lines(&mut client, 1), json!([]));
    assert_eq!(hinted_lines(&mut client, 3), json!([1, 2]));
    assert_eq!(ask(&mut client, "codeLens", 3, json!({})), json!([]));
    let lens = ask(&mut client, "codeLens", 2, json!({}))[0].take();
    assert_eq!(lens["range"], range((0, 0), (0, 9)));
    assert_eq!(lens["command"]["arguments"][0]["uri"], uri(2));

    let at_call = json!({ "position": { "line": 1, "character": 5 } });
    let hover = ask(&mut client, "hover", 3, at_call);
    assert_eq!(hover["range"], range((1, 4), (1, 12)));
    assert!(text(&hover["contents"]["value"]).contains(&format!("(<{}>)", uri(2))));

    let heat = command(&mut client, "heat", json!({ "uri": uri(3) }));
    assert_eq!(heat["version"], 5);
    assert_eq!(list(&heat["shades"]).len(), 1);
    assert_eq!(heat["shades"][0]["range"], range((2, 4), (2, 12)));
    let cursor = json!({ "uri": uri(2), "range": range((1, 15), (1, 31)) });
    let next = command(&mut client, "goToHotspot", cursor);
    assert_eq!(
        next,
        json!({ "uri": uri(3), "range": range((2, 4), (2, 12)) })
    );

    let fix = actions(&mut client, 2, json!({ "diagnostics": [] })).remove(0);
    let [edit] = list(&fix["edit"]["documentChanges"]) else {
        panic!("{fix}");
    };
    assert_eq!(edit["textDocument"], json!({ "uri": uri(2), "version": 5 }));
    project.run("check a.ipynb --fix");
    assert_eq!(
        apply(CELLS[2], &edit["edits"]),
        sources(&project.read("a.ipynb"))[2]
    );
}

#[test]
fn saving_fixes_the_notebook_once_although_every_cell_asks() {
    let project = project(&CELLS);
    let mut client = start(&project);
    open(&mut client);
    let on_save = json!({ "diagnostics": [], "only": ["source.fixAll"], "triggerKind": 2 });
    let counts = [1, 2, 3].map(|cell_idx| actions(&mut client, cell_idx, on_save.clone()).len());
    assert_eq!(counts, [0, 1, 0]);
}

#[test]
fn costs_follow_a_cell_that_moves_and_is_edited_and_diagnostics_end_with_it() {
    let project = project(&CELLS);
    let mut client = start(&project);
    open(&mut client);
    let array = json!({ "start": 2, "deleteCount": 2, "cells": cells(&[3, 2]) });
    let typed = json!([{ "range": range((0, 0), (0, 0)), "text": "# 😀\n" }]);
    let content = json!([{ "document": { "uri": uri(3), "version": 6 }, "changes": typed }]);
    change(
        &mut client,
        json!({ "structure": { "array": array }, "textContent": content }),
    );
    assert_eq!(hinted_lines(&mut client, 3), json!([2, 3]));
    assert_eq!(hinted_lines(&mut client, 2), json!([0, 1]));
    let tune = command(&mut client, "tune", json!({}));
    let mut items = list(&tune["items"]).iter();
    let item = items.find(|item| item["rule"] == "unfused-silu").unwrap();
    assert_eq!(item["place"], "a.ipynb:cell 4:2");
    assert_eq!(item["location"]["uri"], uri(2));

    // VS Code also closes a removed cell as a document.
    let closed = json!({ "textDocument": { "uri": uri(2) } });
    client.notify("textDocument/didClose", closed);
    let array = json!({ "start": 3, "deleteCount": 1 });
    let structure = json!({ "array": array, "didClose": [{ "uri": uri(2) }] });
    change(&mut client, json!({ "structure": structure }));
    client.published(|params| params["uri"] == uri(2) && params["diagnostics"] == json!([]));
    assert_eq!(hinted_lines(&mut client, 3), json!([2, 3]));
}

#[test]
fn cells_that_were_run_but_not_saved_get_their_costs() {
    let project = project(&CELLS[..2]);
    let mut client = start(&project);
    open(&mut client);
    assert_eq!(hinted_lines(&mut client, 3), json!([1, 2]));
}

/// The finding of the checklist, and the edit for it.
fn item_and_edit(client: &mut Client) -> (Value, Value) {
    let tune = command(client, "tune", json!({}));
    let mut items = list(&tune["items"]).iter();
    let item = items.find(|item| item["rule"] == "unfused-silu").unwrap();
    let planned = command(client, "tuneEdit", json!({ "ids": [item["fix"]["id"]] }));
    (item.clone(), planned["edit"].clone())
}

#[test]
fn a_closed_notebook_is_addressed_by_its_cells() {
    let project = project(&CELLS);
    let mut client = start(&project);
    let (item, edit) = item_and_edit(&mut client);
    assert!(text(&item["location"]["uri"]).ends_with("/a.ipynb#cell3"));
    assert_eq!(item["location"]["range"], range((1, 11), (1, 31)));
    let edited = &edit["documentChanges"][0]["textDocument"];
    assert_eq!(edited["uri"], item["location"]["uri"]);
}

#[test]
fn an_editor_without_notebooks_gets_places_and_edits_in_the_json() {
    let project = project(&CELLS);
    let mut client = Client::start(&project, json!({}));
    assert_eq!(client.capabilities["notebookDocumentSync"], Value::Null);
    client.message_saying("run.pt.trace.json");
    let (item, edit) = item_and_edit(&mut client);
    let json = project.read("a.ipynb");
    let line = item["location"]["range"]["start"]["line"].as_u64().unwrap();
    let line = json.lines().nth(line as usize).unwrap();
    assert_eq!(line.trim(), r#""    return x * torch.sigmoid(x)""#);

    project.run("check a.ipynb --fix");
    let edits = &edit["changes"][text(&item["location"]["uri"])];
    assert_eq!(apply(&json, edits), project.read("a.ipynb"));
}

#[test]
fn two_notebooks_that_fit_equally_get_no_costs() {
    let project = project(&CELLS).with("copy.ipynb", notebook(&CELLS));
    assert_eq!(project.json("hotspots")["sites"], json!([]));
    assert_eq!(list(&project.json("hotspots copy.ipynb")["sites"]).len(), 3);
}
