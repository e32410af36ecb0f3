//! The commands behind the editors' views, as a plain client runs them.

use serde_json::{Value, json};

use crate::support::client::{Client, apply};
use crate::support::{EXAMPLE_MODEL, Project, list, number, text};

fn with_costs(project: &Project) -> Client {
    let mut client = Client::start(
        project,
        json!({ "capabilities": { "window": { "showDocument": { "support": true } } } }),
    );
    client.open("model.py", EXAMPLE_MODEL);
    client.diagnostic_saying("of compute time");
    client
}

fn run(client: &mut Client, name: &str, mut argument: Value) -> Value {
    argument["uri"] = client.document("model.py")["uri"].take();
    client.request(
        "workspace/executeCommand",
        json!({ "command": format!("hotfuse.{name}"), "arguments": [argument] }),
    )
}

#[test]
fn shades_do_not_overlap_and_hotspots_follow_edits() {
    let project = Project::example();
    let mut client = with_costs(&project);
    let shades = run(&mut client, "heat", json!({}))["shades"].take();
    let ends = list(&shades).iter().flat_map(|shade| {
        ["start", "end"]
            .map(|end| ["line", "character"].map(|key| number(&shade["range"][end][key]) as u32))
    });
    assert!(list(&shades).len() > 10 && ends.is_sorted());

    let place =
        |client: &mut Client| run(client, "hotspots", json!({}))["expressions"][0]["place"].take();
    assert_eq!(place(&mut client), "model.py:47");
    client.change(
        "model.py",
        2,
        json!([{ "text": format!("\n\n{EXAMPLE_MODEL}") }]),
    );
    assert_eq!(place(&mut client), "model.py:49");
}

#[test]
fn a_lens_and_the_next_hotspot_lead_to_expressions() {
    let project = Project::example();
    let mut client = with_costs(&project);
    let lenses = client.request(
        "textDocument/codeLens",
        json!({ "textDocument": client.document("model.py") }),
    );
    assert_eq!(
        lenses[0]["command"]["title"],
        "7.45 ms per step · 7.5% · 2 fixes"
    );
    client.request("workspace/executeCommand", lenses[0]["command"].clone());
    assert_eq!(
        client.wait(|message| message["method"] == "window/showDocument")["params"]["selection"]["start"]
            ["line"],
        26
    );

    let ranked = run(&mut client, "hotspots", json!({}))["expressions"].take();
    let from = |rank: usize, step: i32| json!({ "range": ranked[rank]["location"]["range"], "step": step });
    assert_eq!(
        run(&mut client, "goToHotspot", from(1, 1)),
        ranked[2]["location"]
    );
    assert_eq!(
        run(&mut client, "goToHotspot", from(0, -1)),
        list(&ranked).last().unwrap()["location"]
    );
}

#[test]
fn ticked_items_become_one_edit_and_overlapping_ones_are_left() {
    let project = Project::example().with("hotfuse.toml", "target = 'ascend'");
    let mut client = with_costs(&project);
    let checks = run(&mut client, "tune", json!({}));
    let costs = list(&checks["items"])
        .iter()
        .filter(|item| item["severity"] == "warning")
        .map(|item| -number(&item["cost"]["heat"]));
    assert!(costs.is_sorted());
    assert!(
        list(&checks["others"])
            .iter()
            .any(|other| other["rule"] == "unfused-gelu" && other["whyUnchecked"].is_null())
    );

    let id = |rule| {
        &list(&checks["items"])
            .iter()
            .find(|item| item["rule"] == rule)
            .unwrap()["fix"]["id"]
    };
    let ids = ["unfused-rms-norm", "unfused-silu", "unfused-swiglu"].map(id);
    let planned = run(&mut client, "tuneEdit", json!({ "ids": ids }));
    assert_eq!(
        [&planned["made"], &planned["overlapping"]],
        [&json!(ids[..2]), &json!(ids[2..])]
    );
    let fixed = apply(
        EXAMPLE_MODEL,
        planned["edit"]["changes"]
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap(),
    );
    assert!(
        fixed.contains("npu_rms_norm(")
            && fixed.contains("F.silu(")
            && !fixed.contains("npu_swiglu")
    );
}

#[test]
fn without_a_profile_the_checks_that_need_one_say_so() {
    let project = Project::new().with("model.py", EXAMPLE_MODEL);
    let checks = run(&mut Client::start(&project, json!({})), "tune", json!({}));
    assert!(
        list(&checks["items"])
            .iter()
            .all(|item| item["cost"].is_null())
            && list(&checks["items"]).len() > 1
    );
    let loader = list(&checks["others"])
        .iter()
        .find(|other| other["rule"] == "slow-dataloader")
        .unwrap();
    assert_eq!(text(&loader["whyUnchecked"]), "there is no profile");
}
