//! Where a profile's findings are placed, how missing data is reported, and which files are
//! exported. All profiles here are synthetic.

use std::fs;

use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::client::{Client, apply, range};
use crate::support::{Project, list, number, text};

const MODEL: &str = "\
import torch
import torch_npu
def forward(x: torch.Tensor, mask):
    x[x < 0] = 0
    y = x.double()
    return (y * y + y).sin()
";
const LOOKUP: &str = "Input Shapes=4,8;4,8|Input Data Types=FLOAT;BOOL|Input Formats=ND;ND|Output Shapes=4,8|Output Data Types=FLOAT|Output Formats=ND";

fn at(line: u32) -> String {
    format!("/home/someone/model.py({line}): forward")
}

fn on_ai_cpu() -> Project {
    let profile = Ascend::default()
        .operator("aten::lt", &at(4))
        .filler(5.0)
        .operator("aten::index_put_", &at(4))
        .kernel("IndexPut", "AI_CPU", 900.0, LOOKUP)
        .kernel("IndexPut", "AI_CPU", 100.0, LOOKUP);
    profile.project().with("model.py", MODEL)
}

#[test]
fn an_ai_cpu_operator_is_shown_on_its_expression_with_the_fix_and_the_rest_has_no_place() {
    let project = on_ai_cpu();
    let found = project.found("aicpu-operator");
    let figures: Vec<_> = found
        .iter()
        .map(|finding| json!([finding["path"], finding["line"], finding["cost_us"]]))
        .collect();
    assert_eq!(
        figures,
        [json!(["model.py", 4, 900.0]), json!([null, null, 100.0])]
    );
    assert!(
        text(&found[0]["message"])
            .starts_with("`IndexPut` on float[4, 8], bool[4, 8] ran on the AI CPU")
    );
    assert_eq!(
        found[0]["fix"]["edits"][0]["text"],
        "x.masked_fill_(x < 0, 0)"
    );
    project.run("check --profile profile --select aicpu-operator --fix");
    assert_eq!(
        project.read("model.py"),
        MODEL.replace("x[x < 0] = 0", "x.masked_fill_(x < 0, 0)")
    );
}

#[test]
fn every_format_has_the_findings_without_a_place() {
    let project = on_ai_cpu();
    for format in ["text", "sarif", "github"] {
        let output = project.run(&format!(
            "check --profile profile --select step-breakdown --format {format}"
        ));
        assert!(
            output.code == 1 && output.stdout.contains("uncovered communication"),
            "{output:?}"
        );
    }
    assert_eq!(
        project
            .run("check --profile profile --select slow-rank")
            .code,
        0
    );
}

#[test]
fn a_missing_counter_switches_off_only_the_checks_that_need_it() {
    let cells = "Input Shapes=8192,8192;8192,8192|aic_mac_ratio=N/A|aic_mte2_ratio=0.5";
    let project = Ascend::default()
        .kernel("MatMul", "AI_CORE", 99.0, cells)
        .kernel(
            "MatMul",
            "AI_CORE",
            99.0,
            "Input Shapes=8192,8200;8192,8192",
        )
        .project();
    assert!(
        project.found("cube-efficiency").is_empty() && project.found("cube-alignment").len() == 1
    );
    let report = project.json("check --profile profile --select cube-efficiency,cube-alignment");
    assert!(
        matches!(list(&report["skipped_checks"]), [only] if only["rule"] == "cube-efficiency" && text(&only["reason"]).contains("PipeUtilization"))
    );
    assert!(
        project
            .run("check --profile profile")
            .stdout
            .contains("Not checked:")
    );
}

#[test]
fn a_ratio_that_one_call_lacks_does_not_lower_the_mean() {
    let call = |it: Ascend, ratio| {
        it.kernel(
            "MatMul",
            "AI_CORE",
            99.0,
            &format!("Input Shapes=8192,8192;8192,8192|aic_mac_ratio={ratio}|aic_mte2_ratio=0.5"),
        )
    };
    let found = call(call(Ascend::default(), "0.9"), "N/A")
        .project()
        .found("cube-efficiency");
    assert!(text(&found[0]["message"]).contains("MAC 90%"));
}

#[test]
fn sequences_share_no_kernel_land_on_their_source_and_stay_text_in_csv() {
    let step = |it: Ascend| {
        let operators = [
            ("aten::to", 5, "=cmd"),
            ("aten::mul", 6, "Mul"),
            ("aten::add", 6, "Add"),
            ("aten::sin", 6, "Sin"),
        ];
        operators.into_iter().fold(it, |it, (name, line, kernel)| {
            it.operator(name, &at(line))
                .kernel(kernel, "AI_VECTOR_CORE", 2.0, "")
                .pause(20.0)
        })
    };
    let project = Ascend::default()
        .times(6, |it| step(it).kernel("hcom_allReduce_", "HCCL", 1.0, ""))
        .project()
        .with("model.py", MODEL);
    let found = project.found("fusible-sequence-host");
    assert!(
        matches!(&found[..], [only] if only["cost_us"] == 48.0 && only["line"] == 5 && only["end_line"] == 6),
        "{found:?}"
    );
    let table = project.run("sequences --profile profile").stdout;
    assert_eq!(
        table.lines().nth(1),
        Some("host,6,4,426,48,,'=cmd; Mul; Add; Sin,; ; ; ,model.py,5,6")
    );
    assert_eq!(table.lines().count(), 2);
}

#[test]
fn overlapping_runs_of_a_periodic_table_are_counted_once() {
    let found = Ascend::default()
        .times(200, |it| it.filler(1.0).pause(9.0))
        .project()
        .found("fusible-sequence-host");
    assert_eq!(
        found
            .iter()
            .map(|finding| number(&finding["cost_us"]))
            .sum::<f64>(),
        200.0
    );
}

#[test]
fn operators_outside_the_checked_files_are_leads() {
    let norm = ["pow", "mean", "add", "rsqrt", "mul"]
        .into_iter()
        .fold(Ascend::default(), |it, name| {
            it.operator(&format!("aten::{name}"), "").filler(2.0)
        });
    let found = norm.project().found("affinity-api");
    assert!(
        matches!(&found[..], [only] if only["cost_us"] == 10.0 && text(&only["message"]).contains("npu_rms_norm"))
    );
}

fn written(project: &Project, folder: &str) -> Vec<(String, Value)> {
    let mut paths: Vec<_> = fs::read_dir(project.root.join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    paths.sort();
    let read = |path: std::path::PathBuf| {
        (
            path.file_name().unwrap().to_str().unwrap().to_owned(),
            fs::read_to_string(path).unwrap().parse().unwrap(),
        )
    };
    paths.into_iter().map(read).collect()
}

fn dump(op_type: &str) -> String {
    let tensor = |dtype| json!({ "name": "x", "dtype": dtype, "shape": [4, 8], "format": "ND", "const_data": "secret" });
    let attribute = json!({ "name": "mode", "dtype": "str", "value": "add" });
    json!({ "op_type": op_type, "inputs": [tensor("float"), [tensor("bool")], null], "outputs": [tensor("float")], "attrs": [attribute], "bin_info": "/home/someone/kernel.o" }).to_string()
}

#[test]
fn shapes_joins_kernels_with_dumps_and_says_nothing_of_the_user() {
    let project = on_ai_cpu().with(
        "profile/rank0_ascend_pt/71_debug/IndexPut_float_ND_4_8_0.json",
        dump("IndexPut"),
    );
    assert_eq!(project.run("shapes --profile profile --out out").code, 0);
    let files = json!({ "reports": written(&project, "out"), "atc": written(&project, "out/atc") });
    assert!(!files.to_string().contains("someone") && !files.to_string().contains("secret"));
    insta::assert_snapshot!(format!("{files:#}"));
}

#[test]
fn shapes_reads_dumps_and_its_own_atc_files_and_keeps_names_inside_the_folder() {
    let project = Project::new()
        .with("dump/7/a.json", dump("../../Evil"))
        .with("dump/7_debug/a.json", dump("../../Evil"))
        .with("dump/7_debug/b.json", "{\"op_type\": ");
    let output = project.run("shapes --profile dump --out out");
    assert!(
        output.code == 0 && output.stderr.contains("b.json: not valid JSON"),
        "{output:?}"
    );
    assert_eq!(project.run("shapes --profile out/atc --out again").code, 0);
    assert!(
        written(&project, "out").len() == 1
            && written(&project, "out") == written(&project, "again")
    );
}

#[test]
fn shapes_says_how_to_record_them() {
    let output = Ascend::default()
        .filler(1.0)
        .project()
        .run("shapes --profile profile --out out");
    assert!(
        output.code == 2 && output.stderr.contains("record_shapes=True"),
        "{output:?}"
    );
}

#[test]
fn the_editor_offers_the_fix_the_owners_report_the_runs_report_and_a_dump() {
    let project = on_ai_cpu();
    let mut client = Client::start(&project, json!({}));
    client.open("model.py", MODEL);
    client.diagnostic_saying("ran on the AI CPU");
    let actions = [range((3, 4), (4, 9)), range((0, 0), (0, 0))]
        .map(|range| client.actions("model.py", &range, Value::Null))
        .concat();
    let titles: Vec<_> = actions
        .iter()
        .map(|action| text(&action["title"]))
        .collect();
    insta::assert_snapshot!(titles.join("\n"));
    let titled = |words| {
        actions
            .iter()
            .find(|action| text(&action["title"]).contains(words))
            .unwrap()
    };

    client.request(
        "workspace/executeCommand",
        titled("owner")["command"].clone(),
    );
    assert_eq!(written(&project, "hotfuse-shapes")[0].1["total_us"], 1000.0);
    let report = client.request(
        "workspace/executeCommand",
        titled("without a source line")["command"].clone(),
    );
    let page = fs::read_to_string(text(&report["path"])).unwrap();
    assert!(
        page.contains("`IndexPut` on float\\[4, 8\\]") && page.contains("## Not checked"),
        "{page}"
    );

    let edits = titled("Dump")["edit"]["changes"]
        .as_object()
        .unwrap()
        .values()
        .next()
        .unwrap();
    project.write("model.py", apply(MODEL, edits));
    insta::assert_snapshot!(project.read("model.py"));
    assert!(!project.run("check").stdout.contains("dump-args"));
}
