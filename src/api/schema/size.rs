//! How large a custom resource's values can be, as Kubernetes reckons it: by the schema, or else by what fits in a request.

use serde_json::Value;

use super::model::{Object, Others, Scalar, Schema, Shape};

const REQUEST: u64 = 3 << 20;

impl Schema {
    /// The most bytes of a string, items of a list or entries of a map. Zero for anything else.
    pub(crate) fn largest_size(&self) -> u64 {
        let limits = self.constraints.as_ref().map(|constraints| constraints.limits.clone()).unwrap_or_default();
        let or_else = |stated: Option<usize>, each: u64| stated.map_or((REQUEST - 2) / each, |most| most as u64);
        match &self.shape {
            Shape::Scalar(Scalar::String) => match (limits.format.as_deref(), limits.max_length, &limits.r#enum) {
                (Some("date" | "date-time" | "duration"), ..) => 0,
                (Some("byte"), most, _) | (_, most @ None, None) => or_else(most, 1),
                (_, Some(letters), _) => (letters as u64).saturating_mul(4),
                (_, _, Some(all)) => all.iter().filter_map(Value::as_str).map(str::len).max().unwrap_or(0) as u64,
            },
            Shape::List(list) => or_else(limits.max_items, list.item.shortest_json() + 1),
            Shape::Object(Object { others: Others::Typed(value), .. }) => {
                or_else(limits.max_properties, value.shortest_json() + 6)
            }
            _ => 0,
        }
    }

    /// How many such values fit in a request.
    pub(crate) fn most_in_a_request(&self) -> u64 {
        REQUEST / (self.shortest_json() + 1)
    }

    fn shortest_json(&self) -> u64 {
        let format = self.constraints.as_ref().and_then(|constraints| constraints.limits.format.as_deref());
        match (&self.shape, format) {
            (Shape::Scalar(Scalar::String), Some("duration")) => 3,
            (Shape::Scalar(Scalar::String), Some("date")) => 12,
            (Shape::Scalar(Scalar::String), Some("date-time")) => 21,
            (Shape::Scalar(Scalar::String) | Shape::List(_) | Shape::Any | Shape::Raw, _) => 2,
            (Shape::Scalar(Scalar::Bool), _) => 4,
            (Shape::Scalar(_), _) => 1,
            (Shape::Object(object), _) => {
                let needed = object.fields.iter().filter(|field| field.required && field.schema.default.is_none());
                2 + needed.map(|field| field.name.len() as u64 + field.schema.shortest_json() + 4).sum::<u64>()
            }
        }
    }
}
