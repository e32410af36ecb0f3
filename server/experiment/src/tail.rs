//! Keeps the last lines that a process printed, to show while it runs and after it has failed.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::Regex;

const N_LINES: usize = 30;

#[derive(Default)]
pub struct Tail(VecDeque<String>);

impl Tail {
    /// Adds a line with its ending.
    pub fn add(&mut self, line: &str) {
        if is_profiler_chatter(line) {
            return;
        }
        // A progress bar ends each state with `\r` and draws over it, so the tail keeps only the
        // newest state. A lone `\n` is the second half of `\r\n`, and draws over nothing.
        if self.0.back().is_some_and(|last| last.ends_with('\r')) && line != "\n" {
            self.0.pop_back();
        }
        self.0.push_back(line.to_owned());
        if self.0.len() > N_LINES {
            self.0.pop_front();
        }
    }

    pub fn text(&self) -> String {
        self.0.iter().map(String::as_str).collect()
    }
}

/// Whether torch's profiler prints this line in a healthy run too. After a crash, such lines would
/// follow the script's own error, and look like the cause.
fn is_profiler_chatter(line: &str) -> bool {
    static CHATTER: LazyLock<Regex> = LazyLock::new(|| {
        let patterns = [
            r"^(?:USDT|STAGE|INFO):[\d-]+ [\d:]+ \d+:\d+ \w+\.cpp:\d+\] ",
            r"\.cpp:\d+\] gpuGetDeviceCount failed",
            r"\.cpp:\d+\] Memory block of unknown size was allocated before the profiling",
        ];
        Regex::new(&patterns.join("|")).expect("the pattern is a literal, and the tests compile it")
    });
    CHATTER.is_match(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_ends_in_the_scripts_own_error() {
        let mut tail = Tail::default();
        for line in [
            "10%\r",
            "20%\n",
            "INFO:root:loaded\n",
            "ValueError: no data\n",
            "USDT:2026-01-02 03:04:05 67:67 Handler.cpp:48] profiler_stop\n",
            "ERROR:2026-01-02 03:04:05 67:67 Device.cpp:56] gpuGetDeviceCount failed with code 35\n",
        ] {
            tail.add(line);
        }
        assert_eq!(tail.text(), "20%\nINFO:root:loaded\nValueError: no data\n");
    }
}
