//! Refuses a command that would start Python without our packages.
//!
//! A recording of such a command merely fails. Under `tune`, the script would also run with nothing
//! to hold back its writes.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::Error;
use crate::script::Script;

/// A larger file in the command is data, and not a launcher.
const MAX_LAUNCHER_BYTES: u64 = 1 << 20;

/// Looks at the command's own words, and at the shell scripts and the makefile that it names.
pub(crate) fn require_none(script: &Script) -> Result<(), Error> {
    let mut launchers = vec![("the command".to_owned(), script.command.join(" "))];
    for word in script.command.iter().flat_map(|word| word.split(' ')) {
        let name = if word == "make" { "Makefile" } else { word };
        if let Some(text) = launcher_text(&script.working_folder.join(name)) {
            launchers.push((name.to_owned(), text));
        }
    }
    for (name, text) in launchers {
        if let Some(bypass) = bypass_in(&text) {
            return Err(Error::new(
                format!("{name} has `{bypass}`, so the script's writes could not be held back"),
                "keep the inherited path, as in `PYTHONPATH=.:$PYTHONPATH`, and run Python without -I, -E or -S",
            ));
        }
    }
    Ok(())
}

fn launcher_text(path: &Path) -> Option<String> {
    let is_python = path.extension().is_some_and(|ending| ending == "py");
    let is_small_file = path
        .metadata()
        .is_ok_and(|file| file.is_file() && file.len() <= MAX_LAUNCHER_BYTES);
    if is_python || !is_small_file {
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// The first piece of shell code that drops the inherited `PYTHONPATH`, or makes Python ignore it.
fn bypass_in(code: &str) -> Option<&str> {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        let patterns = [
            r#"\bPYTHONPATH(?:=|\s+:?=\s*)(?<value>(?:"[^"]*"|\$\([^)]*\)|[^\s;])*)"#,
            r"\b(?:unset|env\s+-u)\s+PYTHONPATH\b",
            r"\benv\s+-i\b",
            r"\bpython[\d.]*(?:\s+-[a-zA-Z&&[^cm]]+)*?\s+-[uBOsq]*[IES]\w*",
        ];
        Regex::new(&patterns.join("|")).expect("the pattern is a literal, and the tests compile it")
    });
    let lines = code.lines().filter(|line| !line.trim().starts_with('#'));
    lines
        .flat_map(|line| SUSPECT.captures_iter(line))
        .find(|found| {
            found
                .name("value")
                .is_none_or(|value| !value.as_str().contains("PYTHONPATH"))
        })
        .map(|found| found.get_match().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_loses_the_inherited_path_is_a_bypass() {
        let cases = [
            ("export PYTHONPATH=.\npython a.py", Some("PYTHONPATH=.")),
            ("env PYTHONPATH=src python a.py", Some("PYTHONPATH=src")),
            ("unset PYTHONPATH", Some("unset PYTHONPATH")),
            ("python3.11 -u -I a.py", Some("python3.11 -u -I")),
            ("export PYTHONPATH=\"$(dirname $0)/..:${PYTHONPATH}\"", None),
            ("PYTHONPATH=$PYTHONPATH:. python -u a.py -S 5", None),
            ("# export PYTHONPATH=.", None),
            ("python -m train -E", None),
        ];
        for (code, expected) in cases {
            assert_eq!(bypass_in(code), expected, "{code}");
        }
    }
}
