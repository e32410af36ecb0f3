//! Reads and writes a model's files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use protobuf::Message;

use crate::error::Error;
use crate::external::{Folder, LFS_POINTER};
use crate::graph::Graph;
use crate::limits::{MAX_MESSAGE_BYTES, allowance};
use crate::op::Op;
use crate::origin::Origin;
use crate::pipeline::Watcher;
use crate::proto;

/// Tensors smaller than this stay in the model file, where runtimes expect to find shapes.
const MIN_EXTERNAL_BYTES: usize = 1024;
/// A large external tensor is aligned to a page, so that a runtime can map it instead of copying
/// it.
const PAGE: u64 = 4096;

#[derive(Clone)]
pub struct Model {
    pub(crate) graph: Graph,
    /// The stored model without its graph.
    pub(crate) shell: proto::Model,
    origins: Arc<[Origin]>,
}

impl Model {
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::parse(&read_file(path)?, Folder::of(path))
    }

    /// Parses a model in memory. No file is opened, so any external data counts as missing.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::parse(&Bytes::copy_from_slice(bytes), Folder::default())
    }

    /// Serialises the model. External tensors stay in their files.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        self.message()?.write_to_bytes().map_err(unwritable)
    }

    fn message(&self) -> Result<proto::Model, Error> {
        let mut graph = self.graph.write()?;
        // Only a changed graph needs declarations. Every rewrite removes a node, which leaves an
        // empty slot.
        if self.graph.slots.iter().any(Option::is_none) {
            self.graph.declare_shapes(&mut graph);
        }
        Ok(proto::Model {
            graph: Some(graph).into(),
            ..self.shell.clone()
        })
    }

    fn parse(bytes: &Bytes, mut folder: Folder) -> Result<Self, Error> {
        let mut shell = parse_message(bytes)?;
        if !shell.training.is_empty() {
            return Err(Error::new(
                "the model holds training graphs",
                "export it for inference",
            ));
        }
        shell.visit_tensors(&mut |tensor| {
            tensor.check_size()?;
            if tensor.is_external() {
                folder.admit(tensor)
            } else {
                Ok(())
            }
        })?;
        let stored = shell.graph.take().unwrap_or_default();
        let opset = shell
            .opsets
            .iter()
            .find(|opset| proto::is_standard(opset.domain()));
        let origins = stored.nodes.iter().map(Origin::of).collect();
        let n_spare_bytes = allowance(folder.n_bytes().saturating_add(bytes.len() as u64));
        let opset = opset.map_or(0, proto::Opset::version);
        let ir_version = shell.ir_version();
        let mut graph = Graph {
            opset,
            ir_version,
            folder: folder.into(),
            n_spare_bytes,
            ..Graph::default()
        };
        graph.fill(stored, Default::default())?;
        Ok(Self {
            graph,
            shell,
            origins,
        })
    }

    /// The number of nodes in the main graph, not counting Constant nodes.
    pub fn n_nodes(&self) -> usize {
        self.graph
            .nodes()
            .filter(|node| node.op() != Op::Constant)
            .count()
    }

    pub fn opset(&self) -> i64 {
        self.graph.opset
    }

    /// The nodes of the file that the model was loaded from.
    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    /// The external data files that exist, with links resolved.
    pub fn data_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.graph
            .folder
            .files
            .values()
            .flatten()
            .map(|file| &file.path)
    }

    /// Fails if an external data file is missing. Such a model can be analysed, but not written.
    pub fn require_data(&self) -> Result<(), Error> {
        for (location, file) in &self.graph.folder.files {
            if file.is_none() {
                let cause = format!("its external data file `{location}` is missing");
                return Err(Error::new(cause, "put the data file in the model's folder"));
            }
        }
        Ok(())
    }

    /// Where [`Self::save`] puts external data.
    pub fn data_path(path: &Path) -> PathBuf {
        let mut name = path.as_os_str().to_owned();
        name.push(".data");
        name.into()
    }

    /// Writes the model to a new file. The weights go to a second new file if they were external
    /// before, or if the model would not fit into one message.
    pub fn save(&self, path: &Path, watcher: &dyn Watcher) -> Result<(), Error> {
        self.require_data()?;
        let mut model = self.message()?;
        if self.data_files().next().is_some() || model.compute_size() > MAX_MESSAGE_BYTES {
            self.move_data_out(&mut model, &Self::data_path(path), watcher)?;
        }
        if model.compute_size() > MAX_MESSAGE_BYTES {
            return Err(Error::new(
                "the tuned graph exceeds 2 GB",
                "save the model with external data first",
            ));
        }
        model
            .write_to_writer(&mut File::create_new(path).map_err(unwritable)?)
            .map_err(unwritable)
    }

    /// Writes the large tensors of `model` to the data file at `path`, and makes each of those
    /// tensors refer to its place in that file.
    fn move_data_out(
        &self,
        model: &mut proto::Model,
        path: &Path,
        watcher: &dyn Watcher,
    ) -> Result<(), Error> {
        let location = path.file_name().unwrap_or_default().to_string_lossy();
        let mut file = File::create_new(path).map_err(unwritable)?;
        let mut end = 0u64;
        let mut copied = HashMap::new();
        model.visit_tensors(&mut |tensor| {
            if watcher.is_cancelled() {
                return Err(Error::cancelled());
            }
            let extent = self
                .graph
                .folder
                .extent(tensor)
                .filter(|_| tensor.is_external());
            let len = match &extent {
                Some(extent) => extent.len,
                None if tensor.raw().len() >= MIN_EXTERNAL_BYTES => tensor.raw().len() as u64,
                None => return Ok(()),
            };
            // Tensors that shared their bytes in the old data file share them in the new one too.
            if let Some(&offset) = extent.as_ref().and_then(|extent| copied.get(extent)) {
                tensor.point_at(&location, offset, len);
                return Ok(());
            }
            let offset = end.next_multiple_of(if len >= PAGE * 16 { PAGE } else { 64 });
            copied.extend(extent.clone().map(|extent| (extent, offset)));
            file.write_all(&vec![0; (offset - end) as usize])
                .map_err(unwritable)?;
            let n_written = match (extent, tensor.raw.take()) {
                (Some(extent), _) => extent
                    .open()
                    .and_then(|mut source| io::copy(&mut source, &mut file)),
                (None, raw) => file.write_all(&raw.unwrap_or_default()).map(|()| len),
            };
            if n_written.map_err(unwritable)? != len {
                return Err(Error::new(
                    "the external data changed while it was read",
                    "try again",
                ));
            }
            end = offset + len;
            tensor.point_at(&location, offset, len);
            Ok(())
        })
    }
}

pub(crate) fn read_file(path: &Path) -> Result<Bytes, Error> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Error::new("no such file", "check the path"),
        _ => Error::new(
            format!("cannot be read: {error}"),
            "name a readable .onnx file",
        ),
    };
    match path.metadata().map_err(unreadable)? {
        file if !file.is_file() => Err(Error::new("this is not a file", "name an .onnx file")),
        file if file.len() > MAX_MESSAGE_BYTES => Err(Error::new(
            "the file exceeds the 2 GB that an ONNX file can hold",
            "name the .onnx file, not its data; or save the model with external data",
        )),
        _ => fs::read(path).map(Bytes::from).map_err(unreadable),
    }
}

/// Parses a model's message, and checks that it has a graph and an opset.
pub(crate) fn parse_message(bytes: &Bytes) -> Result<proto::Model, Error> {
    if bytes.starts_with(LFS_POINTER) {
        return Err(Error::new(
            "this is a Git LFS pointer, not the model",
            "run `git lfs pull`",
        ));
    }
    let fault = match proto::Model::parse_from_tokio_bytes(bytes) {
        Err(error) => error.to_string(),
        Ok(message) if message.graph.is_none() => "it has no graph".to_owned(),
        Ok(message) if message.opsets.is_empty() => "it names no opset".to_owned(),
        Ok(message) => return Ok(message),
    };
    let cause = format!("the file is truncated or is not an ONNX model ({fault})");
    Err(Error::new(cause, "copy or export it again"))
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::new(
        format!("cannot be written: {error}"),
        "check the folder's permissions and free space",
    )
}
