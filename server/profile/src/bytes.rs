//! Opens files, and turns their bytes into text.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::HashMap;

use crate::limits;
use crate::monitor::Monitor;

/// How many bytes at the start of a file are enough to tell what kind of file it is.
pub(crate) const HEAD_LENGTH: u64 = 1 << 16;

/// Opens a plain, gzip or zstd file. A byte order mark is removed, and UTF-16 becomes UTF-8.
///
/// Reading fails with `FileTooLarge` once the file has expanded more than any profile does.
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

/// The first [`HEAD_LENGTH`] bytes of a file's contents.
pub(crate) fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let outcome = open(path, &Monitor::default())?
        .take(HEAD_LENGTH)
        .read_to_end(&mut head);
    match outcome {
        Err(error) if head.is_empty() => Err(error),
        // An archive that is still being written ends in an error, but its start is good.
        _ => Ok(head),
    }
}

/// The whole of a small file, as text.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut contents = Vec::new();
    open(path, &Monitor::default())?.read_to_end(&mut contents)?;
    Ok(text(&contents).into_owned())
}

/// Decodes `bytes` in the encoding that chardetng finds.
///
/// A name is too short to tell one legacy encoding from another, so the detector is told to expect
/// a Chinese encoding, because most Ascend users work in China.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let encoding = detector.guess(Some(b"cn"), Utf8Detection::Allow);
    encoding.decode_without_bom_handling(bytes).0
}

/// Remembers the results of [`text`], since a profile repeats the same names millions of times.
#[derive(Default)]
pub(crate) struct TextCache {
    texts: RefCell<HashMap<Box<[u8]>, Arc<str>>>,
    n_bytes: Cell<usize>,
}

impl TextCache {
    /// The cache starts afresh at this size, so that a file of unique names cannot fill memory.
    const MAX_BYTES: usize = 16 << 20;
    /// The bytes that a cache entry takes beside its two strings, for its slot and two allocations.
    const ENTRY_OVERHEAD: usize = 96;

    pub(crate) fn text(&self, bytes: &[u8]) -> Arc<str> {
        let mut texts = self.texts.borrow_mut();
        if let Some(known) = texts.get(bytes) {
            return Arc::clone(known);
        }
        if self.n_bytes.get() > Self::MAX_BYTES {
            texts.clear();
            self.n_bytes.set(0);
        }
        let decoded = Arc::<str>::from(text(bytes));
        let entry_size = bytes.len() + decoded.len() + Self::ENTRY_OVERHEAD;
        self.n_bytes.set(self.n_bytes.get() + entry_size);
        texts.insert(bytes.into(), Arc::clone(&decoded));
        decoded
    }
}

/// A file that reports to a [`Monitor`] how much of it has been read.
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

/// A decompressor that gives up on a decompression bomb.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_chinese_names_are_decoded_from_utf8_and_gbk() {
        for name in [
            "模型",
            "网络",
            "索引",
            "矩阵",
            "注意力",
            "前向_0",
            "层1",
            "块",
            "卷积",
            "损失",
            "张三",
            "训练",
            "数据加载",
            "激活(x)",
            "/home/李/项目/net.py(3): forward",
        ] {
            assert_eq!(text(name.as_bytes()), name);
            assert_eq!(text(&encoding_rs::GBK.encode(name).0), name);
        }
    }
}
