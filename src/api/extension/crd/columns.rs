//! A definition's printer columns and selectable fields, which find their value with kubectl's kind of JSONPath.

use std::sync::OnceLock;

use jsonpath_rust::parser::model::JpQuery;
use serde::Deserialize;
use serde_json::Value;

use crate::json_path::{as_text, first, parse};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub format: String,
    pub description: String,
    pub priority: i32,
    pub json_path: String,
    #[serde(skip)]
    query: OnceLock<Option<JpQuery>>,
}

impl Column {
    /// The columns of a definition that lists none.
    pub(super) fn age_only() -> Vec<Self> {
        vec![Self {
            name: "Age".into(),
            kind: "date".into(),
            json_path: ".metadata.creationTimestamp".into(),
            ..Self::default()
        }]
    }

    /// An object's cell, or null if it has no value of the column's type. A `date` is left as its timestamp.
    pub fn cell(&self, object: &Value) -> Value {
        match (self.kind.as_str(), self.find(object)) {
            ("string", Some(found)) if !found.is_null() => as_text(found).into(),
            ("integer", Some(Value::Number(number))) => number.as_i64().or(number.as_f64().map(|n| n as i64)).into(),
            ("number", Some(found @ Value::Number(_)))
            | ("boolean", Some(found @ Value::Bool(_)))
            | ("date", Some(found @ Value::String(_))) => found.clone(),
            _ => Value::Null,
        }
    }

    /// The first match.
    pub(super) fn find<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        let query = self.query.get_or_init(|| parse(&self.json_path)).as_ref()?;
        first(query, object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_are_read_as_kubectl_reads_them() {
        let object = json!({
            "metadata": {"labels": {"example.com/my-app": "web"}},
            "status": {"n": 2, "hosts": ["a", "b"], "conditions": [{"type": "A", "status": "no"}, {"type": "Ready", "status": "True"}]},
        });
        for (kind, path, cell) in [
            ("integer", ".status.n", json!(2)),
            ("string", ".status.n", json!("2")),
            ("boolean", ".status.n", Value::Null),
            ("string", ".status.missing", Value::Null),
            ("string", ".status.hosts", json!(r#"["a","b"]"#)),
            ("string", ".status.hosts[*]", json!("a")),
            ("string", ".status.hosts[-1:]", json!("b")),
            ("string", r#".status.conditions[?(@.type=="Ready")].status"#, json!("True")),
            ("string", ".status.conditions[?(@.type == 'Ready')].status", json!("True")),
            ("string", r".metadata.labels.example\.com/my-app", json!("web")),
            ("string", r".metadata.labels['example\.com/my-app']", json!("web")),
            ("string", ".status[", Value::Null),
        ] {
            let column = Column { kind: kind.into(), json_path: path.into(), ..Column::default() };
            assert_eq!(column.cell(&object), cell, "{path}");
        }
    }
}
