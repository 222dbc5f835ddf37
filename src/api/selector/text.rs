//! Selectors as kubectl prints them.

use serde::Deserialize;
use serde_json::Value;

use super::LabelSelector;

/// A selector is text already, a label selector, or a ReplicationController's plain map.
pub fn to_text(selector: &Value) -> String {
    if let Some(text) = selector.as_str() {
        return text.into();
    }
    let mut parsed = LabelSelector::deserialize(selector).unwrap_or_default();
    if parsed.is_empty() {
        parsed.match_labels = Deserialize::deserialize(selector).unwrap_or_default();
    }
    let equalities = parsed.match_labels.iter().map(|(key, value)| (key, format!("{key}={value}")));
    let expressions = parsed.match_expressions.iter().map(|term| {
        let (key, mut values) = (&term.key, term.values.clone());
        values.sort();
        let text = match term.operator.as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        };
        (key, text)
    });
    let mut terms: Vec<_> = equalities.chain(expressions).collect();
    terms.sort_by_key(|(key, _)| *key);
    terms.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_read_as_kubectl_writes_them() {
        let terms =
            json!([{"key": "a", "operator": "NotIn", "values": ["y", "x"]}, {"key": "c", "operator": "DoesNotExist"}]);
        assert_eq!(to_text(&json!({"matchLabels": {"b": "1"}, "matchExpressions": terms})), "a notin (x,y),b=1,!c");
        assert_eq!(to_text(&json!({"app": "web"})), "app=web");
    }
}
