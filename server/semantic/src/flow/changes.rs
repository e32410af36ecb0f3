//! Tells whether other code replaces something that a function reads. The function's own text
//! cannot show such a change.

use hotfuse_syntax::Class;

/// What the rest of the project does to the file whose flow is being built. Each answer is true
/// only if the change is certain.
pub trait Changes {
    /// Whether `name` is stored more than once on instances of `class`.
    fn reassigns_attribute(&self, class: &Class, name: &str) -> bool;

    /// Whether some instance of `class` has a different method under `name` than `class` itself
    /// has.
    fn overrides_method(&self, class: &Class, name: &str) -> bool;

    /// Whether a top-level constant or function of this name is replaced after its definition.
    fn replaces_global(&self, name: &str) -> bool;
}
