//! Tables that went through a spreadsheet give the clean file's result. All are synthetic.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::{Project, gbk, list, utf16};

const HEADER: &str = "Step Id|Name|Type|Accelerator Core|Start Time(us)|Duration(us)|Input Shapes|Input Data Types|aic_mac_ratio|aic_mte2_ratio";
const ROWS: [&str; 3] = [
    "1|矩阵|MatMulV2|AI_CORE|1736408883700059.821|1250.125|\"128,256;256,512\"|FLOAT16;FLOAT16|0.25|0.9",
    "1|Index|索引|AI_CPU|1736408883701400.5|900|\"4,8\"|INT64|N/A|N/A",
    "2|Add|Add|AI_VECTOR_CORE|1736408883703000.25|3.125|\"128,256\"|FLOAT|0|0",
];

/// One way to save a table.
#[derive(Clone, Debug)]
struct Sheet {
    delimiter: u8,
    has_decimal_commas: bool,
    has_thousands: bool,
    title: &'static str,
    empty_row: &'static str,
    header_case: fn(&str) -> String,
    columns: Vec<usize>,
    encode: fn(&str) -> Vec<u8>,
}

impl Sheet {
    fn clean() -> Self {
        Self {
            delimiter: b',',
            has_decimal_commas: false,
            has_thousands: false,
            title: "",
            empty_row: "",
            header_case: str::to_owned,
            columns: (0..10).collect(),
            encode: |text| text.into(),
        }
    }

    fn cell(&self, cell: &str) -> String {
        let (point, comma) = if self.has_decimal_commas {
            (",", ".")
        } else {
            (".", ",")
        };
        match cell.split_once('.') {
            Some(("1250", fraction)) if self.has_thousands => {
                format!("1{comma}250{point}{fraction}")
            }
            _ => cell.replace('.', point),
        }
    }

    fn save(&self, rows: &[&str]) -> Vec<u8> {
        let line = |row: &str| {
            let cells: Vec<_> = row.split('|').map(|cell| self.cell(cell)).collect();
            let mut writer = csv::WriterBuilder::new()
                .delimiter(self.delimiter)
                .from_writer(Vec::new());
            writer
                .write_record(self.columns.iter().map(|&at| &cells[at]))
                .unwrap();
            let empty_row = self
                .empty_row
                .replace(',', &char::from(self.delimiter).to_string());
            String::from_utf8(writer.into_inner().unwrap())
                .unwrap()
                .replace('\n', "\r\n")
                + &empty_row
        };
        let rows: String = rows.iter().map(|row| line(row)).collect();
        (self.encode)(&format!(
            "{}{}{rows}",
            self.title,
            line(&(self.header_case)(HEADER))
        ))
    }
}

const ENCODINGS: [fn(&str) -> Vec<u8>; 4] = [
    |text| text.into(),
    |text| format!("\u{feff}{text}").into(),
    utf16,
    gbk,
];
const CASES: [fn(&str) -> String; 3] = [str::to_owned, str::to_uppercase, str::to_lowercase];
const TITLES: [&str; 3] = ["", "内核, 2025; run 1\n\n", "[draft]\n"];
const EMPTY_ROWS: [&str; 3] = ["", "\n", ",,,,,,,,,\n"];

/// The report for `table`, with the kernels' shapes and counters added, and every warning except
/// the one about missing stacks.
fn read(table: Vec<u8>) -> (Value, Vec<String>) {
    let project = Project::new().with("k.csv", table);
    let output = project.run("check --profile k.csv --format json");
    project.run("shapes --profile k.csv --out shapes");
    let files = std::fs::read_dir(project.root.join("shapes")).unwrap();
    let mut shapes: Vec<_> = files
        .filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok())
        .collect();
    shapes.sort();
    let mut report = output.json();
    report["shapes"] = shapes.into();
    (
        report,
        output
            .stderr
            .lines()
            .filter(|line| !line.contains("stacks"))
            .map(str::to_owned)
            .collect(),
    )
}

fn clean() -> (Value, Vec<String>) {
    read(Sheet::clean().save(&ROWS))
}

#[test]
fn each_form_gives_the_clean_result() {
    let expected = clean();
    let plain = Sheet::clean;
    assert_eq!(expected.0["summary"]["kernel_time_us"], 2153.25);
    for part in ["`索引` on int64[4, 8]", "MatMulV2", "0.25"] {
        assert!(
            expected.0.to_string().contains(part),
            "{part}: {expected:?}"
        );
    }
    let mut forms = vec![
        Sheet {
            delimiter: b'\t',
            ..plain()
        },
        Sheet {
            delimiter: b';',
            has_decimal_commas: true,
            ..plain()
        },
        Sheet {
            has_thousands: true,
            ..plain()
        },
        Sheet {
            columns: (0..10).rev().collect(),
            ..plain()
        },
    ];
    forms.extend(ENCODINGS.map(|encode| Sheet { encode, ..plain() }));
    forms.extend(CASES.map(|header_case| Sheet {
        header_case,
        ..plain()
    }));
    forms.extend(TITLES.map(|title| Sheet { title, ..plain() }));
    forms.extend(EMPTY_ROWS.map(|empty_row| Sheet {
        empty_row,
        ..plain()
    }));
    for form in forms {
        assert_eq!(read(form.save(&ROWS)), expected, "{form:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn so_does_any_mixture(
        delimiter in prop::sample::select(&b",;\t"[..]),
        (has_decimal_commas, has_thousands) in any::<(bool, bool)>(),
        (title, empty_row) in (prop::sample::select(&TITLES[..]), prop::sample::select(&EMPTY_ROWS[..])),
        (header_case, encode) in (prop::sample::select(&CASES[..]), prop::sample::select(&ENCODINGS[..])),
        columns in Just(Sheet::clean().columns).prop_shuffle(),
    ) {
        let sheet = Sheet { delimiter, has_decimal_commas, has_thousands, title, empty_row, header_case, columns, encode };
        prop_assert_eq!(read(sheet.save(&ROWS)), clean());
    }
}

#[test]
fn a_start_that_stayed_text_does_not_decide_the_decimal_mark() {
    for (durations, total) in [
        (["53,741", "6,5"], 60.241),
        (["53,741", "1,001"], 54.742),
        (["53.741", "1.001"], 54.742),
    ] {
        let rows = durations
            .map(|duration| format!("Add;1736408883704643.212\t;{duration}\n"))
            .concat();
        let project =
            Project::new().with("k.csv", format!("Name;Start Time(us);Duration(us)\n{rows}"));
        assert_eq!(
            project.json("check --profile k.csv")["summary"]["kernel_time_us"],
            total
        );
    }
}

#[test]
fn a_total_below_the_table_is_no_kernel() {
    let (report, warnings) =
        read(Sheet::clean().save(&[ROWS[0], ROWS[1], ROWS[2], "|Total||||2153.25||||"]));
    assert_eq!(report, clean().0);
    assert!(
        matches!(&warnings[..], [only] if only.contains("k.csv:5") && only.contains("left out")),
        "{warnings:?}"
    );
}

#[test]
fn a_duration_that_is_no_number_brings_a_warning() {
    let (_, warnings) = read(Sheet::clean().save(&[ROWS[0], &ROWS[1].replace("900", "#REF!")]));
    assert!(
        warnings[0].contains("k.csv:3: the duration is not a number"),
        "{warnings:?}"
    );
}

#[test]
fn rounded_starts_are_named_and_the_other_checks_run() {
    let rounded = ROWS.map(|row| {
        let mut cells: Vec<_> = row.split('|').collect();
        cells[4] = "1.74E+15";
        cells.join("|")
    });
    let table = Sheet::clean().save(&rounded.each_ref().map(String::as_str));
    let (report, warnings) = read(table.clone());
    assert!(
        matches!(&warnings[..], [only] if only.contains("spreadsheet") && only.contains("1.74E+15")),
        "{warnings:?}"
    );
    let rules = |report: &Value| {
        list(&report["findings"])
            .iter()
            .map(|found| found["rule"].clone())
            .collect::<Vec<_>>()
    };
    let mut expected = rules(&clean().0);
    expected.retain(|rule| rule != "step-breakdown");
    assert_eq!(
        (rules(&report), &report["summary"]["breakdown"]),
        (expected, &Value::Null)
    );
    let second_step = Project::new()
        .with("k.csv", table)
        .json("check --profile k.csv --step 2");
    assert_eq!(second_step["summary"]["kernel_time_us"], 3.125);
}

#[test]
fn a_trace_gives_rounded_starts_back() {
    let launch = |profile: Ascend, operator: &str, kernel: &str| {
        let traced =
            json!({ "name": kernel, "tid": 7, "dur": 5, "args": { "Task Type": "AI_CORE" } });
        profile
            .operator(operator, "m.py(3): f")
            .event(traced)
            .kernel(kernel, "AI_CORE", 5.0, "Start Time(us)=1.74E+15")
    };
    let project = launch(
        launch(Ascend::default(), "aten::sigmoid", "Sigmoid"),
        "aten::mul",
        "Mul",
    )
    .project();
    project.write(
        "m.py",
        "import torch\ndef f(x):\n    return x * torch.sigmoid(x)\n",
    );
    assert!(
        project
            .run("hotspots --profile profile")
            .stderr
            .contains("taken from the trace")
    );
    assert_eq!(
        project.sites("--profile profile"),
        "x * torch.sigmoid(x) | aten::mul | 5\ntorch.sigmoid(x) | aten::sigmoid | 5\n"
    );
}

#[test]
fn a_ratio_shows_the_decimal_mark_where_every_time_is_whole() {
    let table = "Name,Type,Accelerator Core,Start Time(us),Duration(us),aiv_vec_ratio\n\
                 a,Add,AI_VECTOR_CORE,1750000000000000.000,\"50,000\",0.85\n";
    let report = Project::new()
        .with("kernel_details.csv", table)
        .json("hotspots --profile kernel_details.csv");
    assert_eq!(report["summary"]["kernel_time_us"], 50_000.0);
}
