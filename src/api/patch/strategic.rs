//! Strategic merge patch: a merge patch in which the schema says which lists merge and by what key, and directives
//! (`$patch`, `$retainKeys`, `$setElementOrder/…`, `$deleteFromPrimitiveList/…`) say the rest.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::error::ApiError;
use crate::json::Json;
use crate::schema::{PatchStrategy, Schema};

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

type Fields = Map<String, Value>;

pub(super) fn merge(schema: &Schema, target: &mut Value, patch: &Fields) -> Result<(), ApiError> {
    let target = target.map_mut(&[]);
    match patch.get(DIRECTIVE) {
        None => {}
        Some(directive) if directive == "replace" => target.clear(),
        Some(directive) if directive == "delete" => {
            target.clear();
            return Ok(());
        }
        Some(other) => return Err(malformed(format!("{DIRECTIVE} must be replace or delete, not {other}"))),
    }
    retain_keys(target, patch)?;
    for (key, value) in patch {
        if let Some(name) = key.strip_prefix(DELETE_VALUES) {
            let doomed: HashSet<_> = list(key, value)?.iter().collect();
            if let Some(Value::Array(items)) = target.get_mut(name) {
                items.retain(|item| !doomed.contains(item));
            }
        } else if let Some(name) = key.strip_prefix(ORDER) {
            if !patch.contains_key(name) && target.get(name).is_some_and(Value::is_array) {
                merge_list(schema, name, target, &[], Some(list(key, value)?), false)?;
            }
        } else if !is_directive(key) {
            merge_field(schema, key, target, value, patch)?;
        }
    }
    Ok(())
}

fn retain_keys(target: &mut Fields, patch: &Fields) -> Result<(), ApiError> {
    let Some(kept) = patch.get(RETAIN_KEYS) else { return Ok(()) };
    let kept: HashSet<_> = list(RETAIN_KEYS, kept)?.iter().filter_map(Value::as_str).collect();
    let unlisted =
        |(key, value): &(&String, &Value)| !value.is_null() && !is_directive(key) && !kept.contains(key.as_str());
    if let Some((key, _)) = patch.iter().find(unlisted) {
        return Err(malformed(format!("{key:?} is set, but {RETAIN_KEYS} does not list it")));
    }
    target.retain(|key, _| kept.contains(key.as_str()));
    Ok(())
}

fn merge_field(
    parent: &Schema,
    name: &str,
    target: &mut Fields,
    value: &Value,
    patch: &Fields,
) -> Result<(), ApiError> {
    match value {
        Value::Null => drop(target.remove(name)),
        Value::Object(_) if value[DIRECTIVE] == "delete" && !target.contains_key(name) => {}
        Value::Object(fields) if fields.contains_key(DIRECTIVE) || !strategy(parent, name).replace => {
            let slot = target.entry(name).or_insert(Value::Null);
            merge(parent.child(name).unwrap_or(Schema::any()), slot, fields)?;
        }
        Value::Array(items) => {
            let order_key = format!("{ORDER}{name}");
            let order = patch.get(&order_key).map(|order| list(&order_key, order)).transpose()?;
            let replace = !strategy(parent, name).merge || items.iter().any(|item| item[DIRECTIVE] == "replace");
            merge_list(parent, name, target, items, order, replace)?;
        }
        whole => drop(target.insert(name.to_owned(), whole.clone())),
    }
    Ok(())
}

fn merge_list(
    parent: &Schema,
    name: &str,
    target: &mut Fields,
    patch: &[Value],
    order: Option<&[Value]>,
    replace: bool,
) -> Result<(), ApiError> {
    let sent = patch.iter().filter(|item| item.get(DIRECTIVE).is_none());
    let slot = target.entry(name).or_insert(Value::Null);
    let (Value::Array(mut items), false) = (slot.take(), replace) else {
        // With nothing to merge into, items that share a key stay apart, as a TCP and a UDP port do.
        *slot = sent.map(|item| without_directives(item_schema(parent, name), item)).collect::<Result<_, _>>()?;
        return Ok(());
    };
    let identity = Identity { list: name, key: strategy(parent, name).merge_key };
    let before = items.len();
    delete_items(&mut items, patch, &identity)?;
    let survivors = items.len();
    let mut places = identity.ranks(&items)?;
    for item in sent.clone() {
        let next = items.len();
        let place = *places.entry(identity.of(item)?.clone()).or_insert(next);
        match (items.get_mut(place), item) {
            (Some(known), Value::Object(fields)) => merge(item_schema(parent, name), known, fields)?,
            (Some(_), _) => {}
            (None, _) => items.push(without_directives(item_schema(parent, name), item)?),
        }
    }
    let (wanted, settled) = match order {
        // In Kubernetes, a new item that takes the room of a deleted one counts as settled here.
        Some(order) => (identity.ranks(order)?, before),
        None => (identity.ranks(sent.clone())?, survivors),
    };
    if order.is_some_and(|order| !order.is_empty()) {
        let ranks: Vec<_> = sent.map(|item| wanted.get(identity.of(item).ok()?)).collect();
        if ranks.contains(&None) || !ranks.is_sorted() {
            return Err(malformed(format!("the items of {name} do not follow {ORDER}{name}")));
        }
    }
    *slot = arrange(items, settled, |item| wanted.get(identity.of(item).ok()?).copied()).into();
    Ok(())
}

fn delete_items(items: &mut Vec<Value>, patch: &[Value], identity: &Identity) -> Result<(), ApiError> {
    let mut doomed = HashSet::new();
    for item in patch {
        match item.get(DIRECTIVE) {
            None => {}
            Some(directive) if directive == "delete" => drop(doomed.insert(identity.of(item)?)),
            Some(other) => return Err(malformed(format!("{DIRECTIVE} must be replace or delete, not {other}"))),
        }
    }
    items.retain(|item| !identity.of(item).is_ok_and(|id| doomed.contains(id)));
    Ok(())
}

/// Puts the items that have a `rank` in that order. Each other item stays ahead of those that it was ahead of. The
/// items from `settled` on are new, and have no earlier place to respect.
fn arrange(items: Vec<Value>, settled: usize, rank: impl Fn(&Value) -> Option<usize>) -> Vec<Value> {
    let mut arranged = Vec::with_capacity(items.len());
    let ranked = items.into_iter().enumerate().map(|(place, item)| (rank(&item), place, item));
    let (mut named, others): (Vec<_>, Vec<_>) = ranked.partition(|(rank, ..)| rank.is_some());
    named.sort_by_key(|(rank, ..)| *rank);
    let mut others = others.into_iter().peekable();
    for (_, place, item) in named {
        while let Some((.., other)) = others.next_if(|(_, other, _)| place < settled && *other < place) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others.map(|(.., item)| item));
    arranged
}

/// What tells a merged list's items apart: one field, or the whole value.
struct Identity<'a> {
    list: &'a str,
    key: Option<&'a str>,
}

impl Identity<'_> {
    fn of<'a>(&self, item: &'a Value) -> Result<&'a Value, ApiError> {
        let Some(key) = self.key else { return Ok(item) };
        item.get(key).ok_or_else(|| malformed(format!("each item of {} needs its merge key, {key:?}", self.list)))
    }

    /// Where each identity first appears.
    fn ranks<'a>(&self, items: impl IntoIterator<Item = &'a Value>) -> Result<HashMap<Value, usize>, ApiError> {
        let mut ranks = HashMap::new();
        for (rank, item) in items.into_iter().enumerate() {
            ranks.entry(self.of(item)?.clone()).or_insert(rank);
        }
        Ok(ranks)
    }
}

fn without_directives(schema: &Schema, item: &Value) -> Result<Value, ApiError> {
    let Value::Object(fields) = item else { return Ok(item.clone()) };
    let mut plain = Value::Null;
    merge(schema, &mut plain, fields)?;
    Ok(plain)
}

fn strategy(parent: &Schema, name: &str) -> PatchStrategy {
    parent.field(name).map(|field| field.patch).unwrap_or_default()
}

fn item_schema<'a>(parent: &'a Schema, name: &str) -> &'a Schema {
    parent.child(name).and_then(Schema::as_list).map_or(Schema::any(), |list| &list.item)
}

fn is_directive(key: &str) -> bool {
    key == DIRECTIVE || key == RETAIN_KEYS || key.starts_with(ORDER) || key.starts_with(DELETE_VALUES)
}

fn list<'a>(directive: &str, value: &'a Value) -> Result<&'a [Value], ApiError> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| malformed(format!("{directive} must be a list")))
}

fn malformed(why: String) -> ApiError {
    ApiError::bad_request(format!("invalid strategic merge patch: {why}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema;

    fn patched(patch: Value) -> Result<Value, ApiError> {
        let mut pod = json!({
            "metadata": {"finalizers": ["a", "b"], "labels": {"x": "1"}},
            "spec": {"volumes": [{"name": "a", "emptyDir": {}}, {"name": "b"}, {"name": "c"}]},
        });
        merge(schema::of("v1", "Pod").unwrap(), &mut pod, patch.as_object().unwrap()).map(|()| pod)
    }

    #[test]
    fn lists_merge_by_key_in_the_order_that_kubernetes_gives() {
        let named = |names: &str| Value::from_iter(names.chars().map(|name| json!({"name": name})));
        for (spec, want) in [
            (json!({"volumes": named("d")}), "dabc"),
            (json!({"volumes": named("cd")}), "abcd"),
            (json!({"volumes": named("ca")}), "bca"),
            (json!({"volumes": [{"name": "b", "$patch": "delete"}]}), "ac"),
            (json!({"volumes": [{"name": "d"}, {"$patch": "replace"}]}), "d"),
            (json!({"$setElementOrder/volumes": named("cba")}), "cba"),
            (json!({"$setElementOrder/volumes": named("adc"), "volumes": named("d")}), "adbc"),
        ] {
            let pod = patched(json!({"spec": spec})).unwrap();
            let got: String = pod.items(&["spec", "volumes"]).iter().map(|volume| volume.text(&["name"])).collect();
            assert_eq!(got, want, "{spec}");
        }
    }

    #[test]
    fn directives_act_and_leave_no_trace() {
        let pod = patched(json!({
            "metadata": {
                "$deleteFromPrimitiveList/finalizers": ["a"], "finalizers": ["b", "c"],
                "labels": {"$patch": "replace", "y": "2"}, "annotations": {"$patch": "delete"},
            },
            "spec": {"volumes": [{"name": "a", "$retainKeys": ["name", "secret"], "secret": {"optional": null}}]},
        }));
        let pod = pod.unwrap();
        assert_eq!(pod["metadata"], json!({"finalizers": ["b", "c"], "labels": {"y": "2"}}));
        assert_eq!(pod["spec"]["volumes"][0], json!({"name": "a", "secret": {}}));
    }

    #[test]
    fn malformed_directives_are_refused() {
        for spec in [
            json!({"$patch": "merge"}),
            json!({"volumes": [{"emptyDir": {}}]}),
            json!({"$retainKeys": ["volumes"], "hostname": "a"}),
            json!({"$setElementOrder/volumes": [{"name": "a"}], "volumes": [{"name": "b"}]}),
        ] {
            assert_eq!(patched(json!({"spec": spec})).unwrap_err().code, 400, "{spec}");
        }
    }
}
