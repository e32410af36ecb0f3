//! Looks up a node's kind and fields by name. These look-ups replace tree-sitter's own methods,
//! which search C strings on every call.

use std::sync::LazyLock;

use foldhash::HashMap;
use tree_sitter::Node;

use crate::queries::language;

static KINDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let language = language();
    let name = |id| language.node_kind_for_id(id).unwrap_or_default().to_owned();
    (0..language.node_kind_count() as u16).map(name).collect()
});

static FIELDS: LazyLock<HashMap<String, u16>> = LazyLock::new(|| {
    let language = language();
    let entry = |id| Some((language.field_name_for_id(id)?.to_owned(), id));
    (1..=language.field_count() as u16)
        .filter_map(entry)
        .collect()
});

pub(crate) trait NodeExt: Sized {
    fn kind_name(&self) -> &'static str;
    fn field(&self, name: &str) -> Option<Self>;
}

impl NodeExt for Node<'_> {
    fn kind_name(&self) -> &'static str {
        KINDS
            .get(usize::from(self.kind_id()))
            .map_or("ERROR", String::as_str)
    }

    fn field(&self, name: &str) -> Option<Self> {
        self.child_by_field_id(*FIELDS.get(name)?)
    }
}
