//! The shapes that a schema is made of.
//!
//! One model describes built-in kinds, Karmada's kinds and custom resources, so that decoding, pruning, patching and
//! OpenAPI cannot disagree. Named types are reached through a [`Link`] that is parsed on first use, which is also how
//! a type can contain itself.

use std::ops::Deref;

use serde_json::Value;

use super::constraints::Constraints;
use super::table::{self, Definition};

/// What one JSON value may hold.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    pub shape: Shape,
    /// Filled in for an absent field of a custom resource, and assumed for an absent list key of any kind.
    pub default: Option<Value>,
    /// Whether a custom resource keeps an explicit `null` here.
    pub nullable: bool,
    pub(crate) constraints: Option<Box<Constraints>>,
    /// For a [`Shape::Raw`] that Go holds as one of several types, those types.
    pub(crate) variants: Vec<Field>,
    /// Whether this is the root of a kind that follows the rules of custom resources, not those of Go structs.
    pub(super) custom: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Shape {
    /// Any JSON. Server-side apply merges its objects key by key, and replaces its lists.
    #[default]
    Any,
    /// Any JSON, owned and replaced as a whole, like a `RawExtension`.
    Raw,
    Scalar(Scalar),
    List(List),
    /// A struct, a map, or a struct that keeps unknown fields.
    Object(Object),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    String,
    Bool,
    Int32,
    Int64,
    Float,
    /// Base64 text.
    Bytes,
    Quantity,
    IntOrString,
    Time,
    MicroTime,
}

#[derive(Clone, Debug)]
pub struct List {
    pub item: Link,
    pub kind: ListKind,
}

/// How server-side apply tells a list's items apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ListKind {
    #[default]
    Atomic,
    Set,
    /// By these fields. An item that lacks one has that field's [`Schema::default`].
    Map(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Object {
    /// Sorted by name. The fields of inlined Go structs are here too.
    pub fields: Vec<Field>,
    pub others: Others,
    /// Whether server-side apply owns and replaces it as a whole.
    pub atomic: bool,
    /// Whether it is a whole Kubernetes object, with `apiVersion`, `kind` and `metadata`.
    pub resource: bool,
}

/// What becomes of an object's keys that are not among its fields.
#[derive(Clone, Debug, Default)]
pub enum Others {
    #[default]
    Pruned,
    Preserved,
    /// They are the entries of a map, and this describes each value.
    Typed(Link),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub schema: Link,
    pub required: bool,
    pub patch: PatchStrategy,
    pub(crate) presence: Presence,
    /// The protobuf field number, after those of the inlined structs that lead to it.
    pub(crate) numbers: Vec<u32>,
}

/// How a strategic merge patch treats a field. By default, objects are merged and lists are replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PatchStrategy {
    /// The list is merged: by `merge_key`, or as a set of scalars if there is none.
    pub merge: bool,
    pub merge_key: Option<&'static str>,
    pub retain_keys: bool,
    /// The object is replaced, not merged.
    pub replace: bool,
}

/// When Go's JSON encoder writes a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Presence {
    /// It can tell "unset" from its zero value.
    pub pointer: bool,
    /// It has no `omitempty`.
    pub always: bool,
    /// It has `omitzero`.
    pub omit_zero: bool,
}

/// A schema inside another one. It dereferences to the [`Schema`].
#[derive(Clone, Debug)]
pub struct Link(pub(crate) Target);

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Inline(Box<Schema>),
    Named(&'static Definition),
}

impl Schema {
    /// The schema of a value about which nothing is known.
    pub fn any() -> &'static Schema {
        static ANY: Schema = Schema {
            shape: Shape::Any,
            default: None,
            nullable: false,
            constraints: None,
            variants: Vec::new(),
            custom: false,
        };
        &ANY
    }

    /// Whether this kind is pruned, defaulted and validated as a custom resource, and so takes no strategic merge patch.
    pub fn is_custom(&self) -> bool {
        self.custom
    }

    /// The declared field of this name, if this is an object that has one.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.as_object()?.field(name)
    }

    /// The schema of the value under `key`, be it a field, a map's entry or free JSON. `None` means an unknown field.
    pub fn child(&self, key: &str) -> Option<&Schema> {
        match &self.shape {
            Shape::Object(object) => object.child(key),
            Shape::Any | Shape::Raw => Some(self),
            Shape::Scalar(_) | Shape::List(_) => None,
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Shape::Object(object) = &self.shape { Some(object) } else { None }
    }

    pub fn as_list(&self) -> Option<&List> {
        if let Shape::List(list) = &self.shape { Some(list) } else { None }
    }
}

impl From<Shape> for Schema {
    fn from(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }
}

impl Object {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.binary_search_by(|field| field.name.as_str().cmp(name)).ok().map(|at| &self.fields[at])
    }

    /// Sorts the fields, and gives a whole object those of the three that all have which it does not declare.
    pub(super) fn finish(mut self) -> Self {
        if self.resource {
            let text = || Link::from(Schema::from(Shape::Scalar(Scalar::String)));
            for (name, schema) in [("apiVersion", text()), ("kind", text()), ("metadata", table::object_meta())] {
                if self.fields.iter().all(|field| field.name != name) {
                    self.fields.push(Field::new(name, schema));
                }
            }
        }
        self.fields.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        self
    }

    /// See [`Schema::child`].
    pub fn child(&self, key: &str) -> Option<&Schema> {
        match (self.field(key), &self.others) {
            (Some(field), _) => Some(&field.schema),
            (None, Others::Typed(value)) => Some(value),
            (None, Others::Preserved) => Some(Schema::any()),
            (None, Others::Pruned) => None,
        }
    }
}

impl Field {
    pub(super) fn new(name: &str, schema: Link) -> Self {
        let (patch, presence) = Default::default();
        Self { name: name.to_owned(), schema, required: false, patch, presence, numbers: Vec::new() }
    }
}

impl Deref for Link {
    type Target = Schema;

    fn deref(&self) -> &Schema {
        match &self.0 {
            Target::Inline(schema) => schema,
            Target::Named(definition) => definition.schema(),
        }
    }
}

impl From<Schema> for Link {
    fn from(schema: Schema) -> Self {
        Self(Target::Inline(Box::new(schema)))
    }
}
