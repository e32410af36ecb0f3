//! A file's contents, decompressed and transcoded if its first bytes say so.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::limits;
use crate::monitor::Monitor;

pub(crate) const HEAD_LENGTH: u64 = 1 << 16;

/// Without a byte order mark. Past the limit on compression, reading fails with `FileTooLarge`.
pub(crate) fn open<'a>(path: &Path, monitor: &'a Monitor) -> io::Result<Box<dyn Read + Send + 'a>> {
    let file = File::open(path)?;
    let n_compressed = file.metadata()?.len();
    let mut file = BufReader::with_capacity(1 << 16, Monitored { file, monitor });
    let bounded = |decoder| {
        Box::new(Bounded {
            decoder,
            n_compressed,
            n_decompressed: 0,
        })
    };
    let plain: Box<dyn Read + Send> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => bounded(Box::new(flate2::bufread::MultiGzDecoder::new(file))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => bounded(Box::new(zstd::Decoder::with_buffer(file)?)),
        _ => Box::new(file),
    };
    Ok(Box::new(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(plain),
    ))
}

/// The start of a file's contents, to tell what it is.
pub(crate) fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let outcome = open(path, &Monitor::default())?
        .take(HEAD_LENGTH)
        .read_to_end(&mut head);
    if head.is_empty() {
        outcome.map(|_| head)
    } else {
        Ok(head)
    }
}

/// UTF-8, or else GBK, which is what Windows saves where most Ascend users are.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    let as_gbk = || encoding_rs::GBK.decode_without_bom_handling_and_without_replacement(bytes);
    str::from_utf8(bytes)
        .ok()
        .map(Cow::from)
        .or_else(as_gbk)
        .unwrap_or_else(|| String::from_utf8_lossy(bytes))
}

struct Monitored<'a> {
    file: File,
    monitor: &'a Monitor,
}

impl Read for Monitored<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file
            .read(buffer)
            .inspect(|&n_bytes| self.monitor.advance(n_bytes))
    }
}

struct Bounded<'a> {
    decoder: Box<dyn Read + Send + 'a>,
    n_compressed: u64,
    n_decompressed: u64,
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if limits::is_bomb(self.n_compressed, self.n_decompressed) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.decoder
            .read(buffer)
            .inspect(|&n_bytes| self.n_decompressed += n_bytes as u64)
    }
}
