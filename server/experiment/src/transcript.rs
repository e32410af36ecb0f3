//! Reads what a running process prints, and separates the user's output from messages to hotfuse.

use std::io::{BufRead, BufReader, Read};
use std::process::Child;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::Value;

use crate::console::{Console, Stream};
use crate::tail::Tail;

/// Our Python and our remote shell send hotfuse a message by printing this marker and then one
/// line of JSON. Output is the only channel that also works through ssh.
pub(crate) const MARKER: &str = "@hotfuse ";
/// A longer line is passed on in parts, so that output without line breaks cannot fill the memory.
const MAX_LINE_BYTES: usize = 1 << 16;
/// The most waiting lines to handle after a listening period has ended. The limit keeps a flood of
/// output from delaying a cancellation.
const MAX_LATE_LINES: usize = 1 << 16;
/// Keeps the caller's loop from spinning while a process with closed pipes is still running.
const CLOSED_PIPES_PAUSE: Duration = Duration::from_millis(2);

/// The keys by which any message can update the progress display.
#[derive(Default, Deserialize)]
struct Progress {
    /// What the process is doing now.
    activity: Option<String>,
    /// The number of a case that has just finished.
    case: Option<usize>,
}

struct Line {
    stream: Stream,
    text: String,
}

pub(crate) struct Transcript<'a> {
    lines: Receiver<Line>,
    console: Console<'a>,
    /// The last lines of the user's output.
    pub(crate) tail: Tail,
    pub(crate) messages: Vec<Value>,
}

impl<'a> Transcript<'a> {
    /// Starts a thread for each of the child's output pipes.
    pub(crate) fn new(child: &mut Child, console: Console<'a>) -> Self {
        let (sender, lines) = channel();
        if let Some(pipe) = child.stdout.take() {
            let sender = sender.clone();
            thread::spawn(move || forward_lines(pipe, Stream::Output, &sender));
        }
        if let Some(pipe) = child.stderr.take() {
            thread::spawn(move || forward_lines(pipe, Stream::Errors, &sender));
        }
        Self {
            lines,
            console,
            tail: Tail::default(),
            messages: Vec::new(),
        }
    }

    /// Handles lines for `duration`, or until both pipes have closed.
    pub(crate) fn listen(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        while let Some(remaining) = end.checked_duration_since(Instant::now()) {
            match self.lines.recv_timeout(remaining) {
                Ok(line) => self.handle(&line),
                Err(RecvTimeoutError::Timeout) => return,
                Err(RecvTimeoutError::Disconnected) => {
                    thread::sleep(CLOSED_PIPES_PAUSE);
                    return;
                }
            }
        }
        // Echoing to a slow terminal has used up the time. The lines that are already waiting must
        // not be lost, since this may be the last call.
        let late_lines: Vec<_> = self.lines.try_iter().take(MAX_LATE_LINES).collect();
        for line in &late_lines {
            self.handle(line);
        }
    }

    fn handle(&mut self, line: &Line) {
        // A message may follow output that did not end its line.
        if let Some((output, json)) = line.text.split_once(MARKER)
            && let Ok(message) = serde_json::from_str(json)
        {
            self.add_output(line.stream, output);
            self.add_message(message);
        } else {
            self.add_output(line.stream, &line.text);
        }
    }

    fn add_output(&mut self, stream: Stream, text: &str) {
        if text.is_empty() {
            return;
        }
        (self.console.echo)(stream, text);
        self.tail.add(text);
    }

    fn add_message(&mut self, message: Value) {
        let progress = Progress::deserialize(&message).unwrap_or_default();
        if let Some(activity) = progress.activity {
            self.console.monitor.describe(activity);
        }
        if progress.case.is_some() {
            self.console.monitor.advance(1);
        }
        self.messages.push(message);
    }
}

/// Sends each line of `pipe` as soon as it ends, with `\n` or with a progress bar's `\r`.
fn forward_lines(pipe: impl Read, stream: Stream, sender: &Sender<Line>) {
    // The decoder replaces invalid bytes and yields whole characters, so each chunk is valid UTF-8.
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_sniffing(false)
        .build(pipe);
    let mut reader = BufReader::new(decoder);
    let mut text = String::new();
    while let Ok(chunk) = reader.fill_buf()
        && !chunk.is_empty()
    {
        for piece in String::from_utf8_lossy(chunk).split_inclusive(['\r', '\n']) {
            text.push_str(piece);
            if piece.ends_with(['\r', '\n']) || text.len() >= MAX_LINE_BYTES {
                let text = std::mem::take(&mut text);
                if sender.send(Line { stream, text }).is_err() {
                    return;
                }
            }
        }
        let n_bytes = chunk.len();
        reader.consume(n_bytes);
    }
    // The last line may have no ending. Sending fails only if the job is already over.
    let _ = sender.send(Line { stream, text });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(pipe: impl Read) -> Vec<String> {
        let (sender, lines) = channel();
        forward_lines(pipe, Stream::Output, &sender);
        lines.try_iter().map(|line| line.text).collect()
    }

    #[test]
    fn a_character_that_arrives_in_two_reads_stays_whole() {
        let (first, second) = "模型\r50%\nend".as_bytes().split_at(4);
        assert_eq!(lines_of(first.chain(second)), ["模型\r", "50%\n", "end"]);
    }

    #[test]
    fn a_long_line_is_split_between_characters() {
        let text = "模".repeat(MAX_LINE_BYTES);
        let parts = lines_of(text.as_bytes());
        assert!(parts.len() > 1);
        assert_eq!(parts.concat(), text);
    }

    #[test]
    fn invalid_bytes_are_replaced() {
        assert_eq!(lines_of(&b"a\xFFb"[..]), ["a\u{FFFD}b"]);
    }
}
