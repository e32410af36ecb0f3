//! Cuts a trace into chunks between events.

use std::io::{self, Read};

use memchr::memrchr_iter;

use super::event;

pub(super) struct Chunks<R> {
    reader: R,
    chunk_size: usize,
    remainder: Vec<u8>,
    pub(super) is_exhausted: bool,
    /// The error that ended the stream early, if any. The bytes before it are still good.
    pub(super) failure: Option<io::Error>,
}

impl<R: Read> Chunks<R> {
    pub(super) fn new(reader: R, chunk_size: usize) -> Self {
        Self {
            reader,
            chunk_size,
            remainder: Vec::new(),
            is_exhausted: false,
            failure: None,
        }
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
        let outcome = self
            .reader
            .by_ref()
            .take(self.chunk_size as u64)
            .read_to_end(&mut chunk);
        self.is_exhausted = !matches!(outcome, Ok(n_bytes) if n_bytes == self.chunk_size);
        self.failure = outcome.err();
        // The chunk's last event is probably incomplete, so it starts the next chunk.
        if !self.is_exhausted
            && let Some(cut) = memrchr_iter(b'{', &chunk).find(|&at| event::starts_at(&chunk, at))
        {
            self.remainder = chunk.split_off(cut);
        }
        Some(chunk)
    }
}
