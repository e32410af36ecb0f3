//! The bytes of a file, decompressed if its first bytes say so, and cut into chunks between events.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use memchr::memrchr_iter;

use super::event;
use crate::monitor::Monitor;

pub(crate) fn open<'a>(path: &Path, monitor: &'a Monitor) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut file = BufReader::with_capacity(1 << 16, Monitored { file: File::open(path)?, monitor });
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file)?),
        _ => Box::new(file),
    })
}

/// The start of a file's decompressed contents, to tell what it is.
pub(crate) fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let outcome = open(path, &Monitor::default())?.take(1 << 16).read_to_end(&mut head);
    if head.starts_with(b"\xef\xbb\xbf") {
        head.drain(..3);
    }
    if head.is_empty() { outcome.map(|_| head) } else { Ok(head) }
}

struct Monitored<'a> {
    file: File,
    monitor: &'a Monitor,
}

impl Read for Monitored<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&n_bytes| self.monitor.advance(n_bytes))
    }
}

pub(super) struct Chunks<R> {
    reader: R,
    chunk_size: usize,
    remainder: Vec<u8>,
    is_exhausted: bool,
    /// What ended the stream early. The bytes before it are still good.
    pub(super) failure: Option<io::Error>,
}

impl<R: Read> Chunks<R> {
    pub(super) fn new(reader: R, chunk_size: usize) -> Self {
        Self { reader, chunk_size, remainder: Vec::new(), is_exhausted: false, failure: None }
    }
}

impl<R: Read> Iterator for Chunks<R> {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        if self.is_exhausted {
            return None;
        }
        let mut chunk = std::mem::take(&mut self.remainder);
        chunk.reserve_exact(self.chunk_size);
        let outcome = self.reader.by_ref().take(self.chunk_size as u64).read_to_end(&mut chunk);
        self.is_exhausted = !matches!(outcome, Ok(n_bytes) if n_bytes == self.chunk_size);
        self.failure = outcome.err();
        let last_event = memrchr_iter(b'{', &chunk).find(|&at| event::starts_at(&chunk, at));
        if let Some(cut) = last_event.filter(|_| !self.is_exhausted) {
            self.remainder = chunk.split_off(cut);
        }
        Some(chunk)
    }
}
