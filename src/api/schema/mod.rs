//! The shape of each kind, and what follows from it: the form in which an object is stored, and the values that a
//! custom resource may hold.
//!
//! Built-in kinds come from two tables of facts, and custom resources from their definitions. Both end up as a
//! [`Schema`].

mod check;
mod constraints;
mod formats;
mod from_openapi;
mod model;
mod normalize;
mod path;
mod rule;
mod scalar;
mod size;
mod table;

pub use check::check;
pub(super) use formats::{go_regex, matches as has_format};
pub(super) use model::Target;
pub use model::{Field, Link, List, ListKind, Object, Others, PatchStrategy, Scalar, Schema, Shape};
pub use normalize::{normalize, normalize_partial, normalize_status, normalize_stored};
pub(super) use path::Path;
pub(super) use rule::Rule;
pub use table::of;
pub(super) use table::{Definition, definition};
