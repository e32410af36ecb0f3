//! A fix changes nothing else about a file, such as its encoding or its line ends.

use std::fs;

use crate::support::{Project, gbk};

const BEFORE: &str = "import torch\n\n\ndef 激活(输入):\n    # 注释\n    门 = torch.sigmoid(输入)\n    return \"标\", 输入 * 门\n";
const AFTER: &str = "import torch\nimport torch.nn.functional as F\n\n\ndef 激活(输入):\n    # 注释\n    \
    if 输入.is_floating_point():\n        return \"标\", F.silu(输入)\n    \
    else:\n        门 = torch.sigmoid(输入)\n        return \"标\", 输入 * 门\n";
const PATH: &str = "my models (v2)/[old] 模型.py";

#[test]
fn a_fix_keeps_the_encoding_and_the_line_ends() {
    let forms: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace("    ", "\t").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('标', "🔥").into(),
        |text| text.trim_end().into(),
        |text| gbk(&format!("# -*- coding: gbk -*-\n{text}").replace('\n', "\r\n")),
    ];
    for save in forms {
        let project = Project::new().with(PATH, save(BEFORE));
        let output = project.run("check --fix --unsafe-fixes");
        let fixed = fs::read(project.root.join(PATH)).unwrap();
        assert!(
            fixed == save(AFTER) && output.stderr.is_empty(),
            "{}{output:?}",
            String::from_utf8_lossy(&fixed)
        );
    }
}

#[cfg(unix)]
#[test]
fn a_fix_keeps_permissions_and_links_and_leaves_no_other_file() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let project = Project::new().with("real/m.txt", BEFORE);
    let real = project.root.join("real/m.txt");
    symlink(&real, project.root.join("link.py")).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o750)).unwrap();
    project.run("check link.py --fix --unsafe-fixes");
    assert_eq!(project.read("real/m.txt"), AFTER);
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(fs::read_dir(project.root.join("real")).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_midway_leaves_the_file_whole() {
    let source = format!("{BEFORE}{}", "# padding\n".repeat(1000));
    let project = Project::new().with("m.py", &source);
    let output = project.run_limited("-f 4", "check --fix --unsafe-fixes");
    assert!(
        output.code == 2 && output.stderr.contains("the file is unchanged"),
        "{output:?}"
    );
    assert_eq!(
        (
            project.read("m.py"),
            fs::read_dir(&project.root).unwrap().count()
        ),
        (source, 1)
    );
}
