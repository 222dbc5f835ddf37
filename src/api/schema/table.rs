//! Reads the tables of facts about built-in kinds. A type is parsed when it is first used, and then kept.
//!
//! The tables are part of the program, so a fault in one is a bug and panics. A test reads every line.
//!
//! ```text
//! package APIVERSION OPENAPI-PREFIX
//! kind NAME               a whole object that behaves as a Go struct
//! custom NAME             a whole object that behaves as a custom resource
//! union NAME              a value that is any one of its fields
//! type NAME [atomic]
//!   FIELD [PROTOBUF-NUMBER] TYPE [FACT...] [{OpenAPI keywords, as JSON}]
//! ```
//!
//! A TYPE is `string`, `bool`, `int32`, `int64`, `float`, `bytes`, `quantity`, `intorstring`, `time`, `microtime`,
//! `raw`, `any`, a NAME, an `APIVERSION.NAME`, a list `[]TYPE`, a map `{}TYPE` or a Go pointer `*TYPE`.
//!
//! | FACT | Meaning |
//! |---|---|
//! | `required` | It must be set |
//! | `always`, `omitzero` | Go has no `omitempty` on it, or has `omitzero` |
//! | `set`, `keys=A,B`, `atomic`, `granular` | How server-side apply merges it |
//! | `merge`, `merge=KEY`, `retainKeys`, `replace` | How a strategic merge patch merges it |

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use serde_json::Value;

use super::model::{Field, Link, List, ListKind, Object, Others, Scalar, Schema, Shape, Target};

static PACKAGES: LazyLock<Vec<Package>> = LazyLock::new(|| {
    let tables = [include_str!("kubernetes.table"), include_str!("karmada.table")];
    tables.into_iter().flat_map(|table| table.split("\npackage ").skip(1)).map(Package::new).collect()
});

struct Package {
    api_version: &'static str,
    openapi_prefix: &'static str,
    text: &'static str,
    /// Sorted by name.
    definitions: OnceLock<Vec<Definition>>,
}

/// One named type.
pub struct Definition {
    package: &'static Package,
    name: &'static str,
    text: &'static str,
    schema: OnceLock<Schema>,
}

/// The schema of a built-in kind.
pub fn of(api_version: &str, kind: &str) -> Option<&'static Schema> {
    definition(api_version, kind).map(Definition::schema)
}

pub fn definition(api_version: &str, name: &str) -> Option<&'static Definition> {
    let definitions = PACKAGES.iter().find(|package| package.api_version == api_version)?.definitions();
    definitions.binary_search_by_key(&name, |definition| definition.name).ok().map(|at| &definitions[at])
}

pub(super) fn object_meta() -> Link {
    named("meta.k8s.io/v1", "ObjectMeta")
}

fn named(api_version: &str, name: &str) -> Link {
    let found = definition(api_version, name).unwrap_or_else(|| panic!("no table has {name} in {api_version}"));
    Link(Target::Named(found))
}

impl Package {
    fn new(section: &'static str) -> Self {
        let (head, text) = section.split_once('\n').expect("a package has types");
        let (api_version, openapi_prefix) = head.trim_end().split_once(' ').expect("a package has two names");
        Self { api_version, openapi_prefix, text, definitions: OnceLock::new() }
    }

    fn definitions(&'static self) -> &'static [Definition] {
        self.definitions.get_or_init(|| {
            let (mut definitions, mut rest) = (Vec::new(), self.text);
            while !rest.is_empty() {
                let next = rest.match_indices('\n').find(|(at, _)| rest[at + 1..].starts_with(char::is_alphabetic));
                let text;
                (text, rest) = rest.split_at(next.map_or(rest.len(), |(at, _)| at + 1));
                let name = text.split_whitespace().nth(1).expect("a type has a name");
                definitions.push(Definition { package: self, name, text, schema: OnceLock::new() });
            }
            definitions.sort_unstable_by_key(|definition| definition.name);
            definitions
        })
    }
}

impl Definition {
    pub fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| self.parse())
    }

    /// Such as `io.k8s.api.apps.v1.Deployment`.
    pub fn openapi_name(&self) -> String {
        format!("{}.{}", self.package.openapi_prefix, self.name)
    }

    fn parse(&self) -> Schema {
        let mut lines = self.text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let head: Vec<_> = lines.next().unwrap_or_default().split(' ').collect();
        let fields = lines.map(|line| self.parse_field(line)).collect();
        let (resource, atomic) = match head[..] {
            ["union", _] => return Schema { variants: fields, ..Shape::Raw.into() },
            ["kind" | "custom", _] => (true, false),
            ["type", _] => (false, false),
            ["type", _, "atomic"] => (false, true),
            _ => panic!("{head:?} does not start a type"),
        };
        let object = Object { fields, others: Others::Pruned, atomic, resource };
        Schema { custom: head[0] == "custom", ..Shape::Object(object.finish()).into() }
    }

    fn parse_field(&self, line: &'static str) -> Field {
        let (words, keywords) = line.split_at(line.find(" {\"").unwrap_or(line.len()));
        let mut words = words.split_whitespace().peekable();
        let name = words.next().unwrap_or_default();
        let numbers = words.next_if(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let spelling = words.next().unwrap_or_else(|| panic!("{line:?} has no type"));

        let mut field = Field::new(name, self.parse_type(spelling.trim_start_matches('*')));
        field.presence.pointer = spelling.starts_with('*');
        field.numbers.extend(numbers.iter().flat_map(|text| text.split('.')).flat_map(str::parse::<u32>));
        words.for_each(|fact| apply_fact(&mut field, fact));
        if !keywords.is_empty() {
            let keywords = serde_json::from_str(keywords).unwrap_or_else(|error| panic!("{line:?}: {error}"));
            apply_keywords(&mut field.schema, &keywords);
        }
        field
    }

    fn parse_type(&self, spelling: &str) -> Link {
        let shape = if let Some(item) = spelling.strip_prefix("[]") {
            Shape::List(List { item: self.parse_type(item), kind: ListKind::Atomic })
        } else if let Some(value) = spelling.strip_prefix("{}") {
            let others = if value == "any" { Others::Preserved } else { Others::Typed(self.parse_type(value)) };
            Shape::Object(Object { others, ..Object::default() })
        } else {
            match spelling {
                "any" => Shape::Any,
                "raw" => Shape::Raw,
                "string" => Shape::Scalar(Scalar::String),
                "bool" => Shape::Scalar(Scalar::Bool),
                "int32" => Shape::Scalar(Scalar::Int32),
                "int64" => Shape::Scalar(Scalar::Int64),
                "float" => Shape::Scalar(Scalar::Float),
                "bytes" => Shape::Scalar(Scalar::Bytes),
                "quantity" => Shape::Scalar(Scalar::Quantity),
                "intorstring" => Shape::Scalar(Scalar::IntOrString),
                "time" => Shape::Scalar(Scalar::Time),
                "microtime" => Shape::Scalar(Scalar::MicroTime),
                name => {
                    let (api_version, name) = name.rsplit_once('.').unwrap_or((self.package.api_version, name));
                    return named(api_version, name);
                }
            }
        };
        Schema::from(shape).into()
    }
}

fn apply_fact(field: &mut Field, fact: &'static str) {
    let (name, argument) = fact.split_once('=').map_or((fact, None), |(name, argument)| (name, Some(argument)));
    match name {
        "required" => field.required = true,
        "always" => field.presence.always = true,
        "omitzero" => field.presence.omit_zero = true,
        "merge" => (field.patch.merge, field.patch.merge_key) = (true, argument),
        "retainKeys" => field.patch.retain_keys = true,
        "replace" => field.patch.replace = true,
        _ => match (name, argument, &mut field.schema.to_mut().shape) {
            ("set", None, Shape::List(list)) => list.kind = ListKind::Set,
            ("keys", Some(keys), Shape::List(list)) => {
                list.kind = ListKind::Map(keys.split(',').map(Into::into).collect())
            }
            ("atomic" | "granular", None, Shape::Object(object)) => object.atomic = name == "atomic",
            _ => panic!("{fact:?} does not fit the field {}", field.name),
        },
    }
}

fn apply_keywords(link: &mut Link, keywords: &Value) {
    let schema = link.to_mut();
    schema.read_keywords(keywords);
    if let Shape::List(List { item, .. }) | Shape::Object(Object { others: Others::Typed(item), .. }) =
        &mut schema.shape
        && let Some(inner) = keywords.get("items").or(keywords.get("additionalProperties"))
    {
        apply_keywords(item, inner);
    }
}

impl Link {
    /// A named type is copied first, so that the change stays with this one use of it.
    pub(super) fn to_mut(&mut self) -> &mut Schema {
        if let Target::Named(definition) = self.0 {
            *self = definition.schema().clone().into();
        }
        match &mut self.0 {
            Target::Inline(schema) => schema,
            Target::Named(_) => unreachable!("copied just above"),
        }
    }
}

/// Only the name, since a type may contain itself.
impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::Catalog;

    fn field(path: &str) -> &'static Field {
        let pod = of("apps/v1", "Deployment").unwrap().child("spec").unwrap().child("template").unwrap();
        let mut steps = path.split('.');
        let first = pod.field(steps.next().unwrap()).unwrap();
        steps.fold(first, |at, step| at.schema.as_list().map_or(&at.schema, |list| &list.item).field(step).unwrap())
    }

    #[test]
    fn every_line_parses_and_every_list_key_is_a_field() {
        for definition in PACKAGES.iter().flat_map(Package::definitions) {
            for field in definition.schema().as_object().iter().flat_map(|object| &object.fields) {
                if let Some(List { item, kind: ListKind::Map(keys) }) = field.schema.as_list() {
                    assert!(keys.iter().all(|key| item.field(key).is_some()), "{definition:?}.{}", field.name);
                }
            }
        }
    }

    #[test]
    fn every_kind_in_the_catalog_has_a_schema() {
        for resource in Catalog::built_in().all() {
            assert!(resource.schema().field("metadata").is_some(), "{} has no row in a table", resource.kind);
        }
    }

    #[test]
    fn container_ports_have_both_their_merge_key_and_their_list_keys() {
        let ports = field("spec.containers.ports");
        assert_eq!(ports.patch.merge_key, Some("containerPort"));
        assert_eq!(
            ports.schema.as_list().unwrap().kind,
            ListKind::Map(vec!["containerPort".into(), "protocol".into()])
        );
        assert_eq!(field("spec.containers.ports.protocol").schema.default, Some("TCP".into()));
    }

    #[test]
    fn fields_of_inlined_structs_belong_to_the_outer_one() {
        assert_eq!(field("spec.volumes.configMap").numbers, [2, 19]);
        assert!(field("spec.volumes").patch.retain_keys);
    }
}
