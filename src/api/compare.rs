//! Compares a manifest with a live object, field by field.
//!
//! A field that only the live object has counts if one of its [`Owners`] set it.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Map, Value};

/// A side that lacks the field is null.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub path: String,
    pub hub: Value,
    pub member: Value,
}

/// The parts of `managedFields` below one field.
#[derive(Clone, Copy)]
pub struct Owners<'a> {
    pub theirs: &'a Value,
    pub ours: &'a Value,
}

pub fn compare(hub: &Value, member: &Value, owners: Owners) -> Vec<Difference> {
    let mut all = Vec::new();
    walk("", hub, member, owners, &mut all);
    all
}

/// Whether `live` holds everything that `desired` sets. It may hold more, except in lists.
pub fn covers(live: &Value, desired: &Value) -> bool {
    compare(desired, live, Owners::NOBODY).is_empty()
}

fn walk(path: &str, hub: &Value, member: &Value, owners: Owners, all: &mut Vec<Difference>) {
    let differs = match (hub, member) {
        _ if hub == member => false,
        (Value::Null, _) if !owners.exist() => false,
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            let keys = [hub, member].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
            let keys = BTreeSet::from_iter(keys);
            for key in &keys {
                walk(&join(path, key), &hub[*key], &member[*key], owners.below(&format!("f:{key}")), all);
            }
            // In a selector, nothing and an empty map are opposites.
            keys.is_empty() && owners.is_whole() && path.ends_with("Selector")
        }
        (Value::Array(wanted), Value::Array(held)) => !walk_items(path, wanted, held, owners, all),
        // Servers leave out what is empty.
        (Value::Array(items), Value::Null) | (Value::Null, Value::Array(items)) if items.is_empty() => false,
        _ => true,
    };
    if differs {
        all.push(Difference { path: path.into(), hub: hub.clone(), member: member.clone() });
    }
}

/// Pairs items by name if they all have one, and else by position. Returns false if they cannot be paired.
fn walk_items(path: &str, wanted: &[Value], held: &[Value], owners: Owners, all: &mut Vec<Difference>) -> bool {
    let Some((wanted_names, held_names)) = names(wanted).zip(names(held)) else {
        for (index, (hub, member)) in wanted.iter().zip(held).enumerate().filter(|_| wanted.len() == held.len()) {
            walk(&format!("{path}[{index}]"), hub, member, owners.of_item(member), all);
        }
        return wanted.len() == held.len();
    };
    let at = |name: &str| format!("{path}[{}]", word(name));
    for (hub, name) in wanted.iter().zip(&wanted_names) {
        match held.iter().find(|member| member["name"] == *name) {
            Some(member) => walk(&at(name), hub, member, owners.of_item(member), all),
            None => all.push(Difference { path: at(name), hub: hub.clone(), member: Value::Null }),
        }
    }
    for (member, name) in held.iter().zip(&held_names).filter(|(_, name)| !wanted_names.contains(name)) {
        if owners.of_item(member).exist() || !owners.has_keyed_items() {
            all.push(Difference { path: at(name), hub: Value::Null, member: member.clone() });
        }
    }
    // Another order of containers or variables is another pod template.
    let [hub, member] = [(&wanted_names, &held_names), (&held_names, &wanted_names)]
        .map(|(own, other)| own.iter().filter(|name| other.contains(name)).copied().collect::<Value>());
    if hub != member {
        all.push(Difference { path: format!("{path}[*].name"), hub, member });
    }
    true
}

fn names(items: &[Value]) -> Option<Vec<&str>> {
    let mut seen = HashSet::new();
    items.iter().map(|item| item["name"].as_str().filter(|name| seen.insert(*name))).collect()
}

fn join(path: &str, key: &str) -> String {
    match word(key) {
        quoted if quoted.starts_with('"') => format!("{path}[{quoted}]"),
        plain if path.is_empty() => plain,
        plain => format!("{path}.{plain}"),
    }
}

/// In quotes, unless it could not be mistaken for anything else in a path.
fn word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_plain { text.into() } else { format!("{text:?}") }
}

impl Owners<'_> {
    /// No field counts that only the live object has. Items that it has added to a list still do.
    pub const NOBODY: Self = Self { theirs: &Value::Null, ours: &Value::Null };

    /// Every field counts.
    pub fn anyone() -> Self {
        static WHOLE: LazyLock<Value> = LazyLock::new(|| Map::new().into());
        Self { theirs: &WHOLE, ours: &Value::Null }
    }

    fn is_whole(self) -> bool {
        self.theirs.as_object().is_some_and(Map::is_empty)
    }

    /// Whoever else set a field as a whole set all that is in it. In one of ours, the rest is the server's defaults.
    fn below(self, key: &str) -> Self {
        Self { theirs: if self.is_whole() { self.theirs } else { &self.theirs[key] }, ours: &self.ours[key] }
    }

    fn of_item(self, item: &Value) -> Self {
        let fits = |key: &&str| serde_json::from_str(&key[2..]).is_ok_and(|fields: Value| covers(item, &fields));
        self.below(self.item_keys().find(fits).unwrap_or_default())
    }

    fn has_keyed_items(self) -> bool {
        self.item_keys().next().is_some()
    }

    fn item_keys(&self) -> impl Iterator<Item = &str> {
        let keys = [self.theirs, self.ours].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        keys.map(String::as_str).filter(|key| key.starts_with("k:"))
    }

    fn exist(self) -> bool {
        !self.theirs.is_null() || !self.ours.is_null()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_member_fills_in_is_no_drift_but_a_changed_value_or_list_is() {
        let desired = json!({"spec": {"replicas": 2, "ports": [{"port": 80}], "resources": {}, "none": null}});
        for (live, covered) in [
            (json!({"spec": {"replicas": 2, "ports": [{"port": 80, "nodePort": 1}], "clusterIP": "x"}}), true),
            (json!({"spec": {"replicas": 1, "ports": [{"port": 80}]}}), false),
            (json!({"spec": {"replicas": 2, "ports": [{"port": 80}, {"port": 81}]}}), false),
            (json!({"spec": {"replicas": 2}}), false),
        ] {
            assert_eq!(covers(&live, &desired), covered, "{live}");
        }
    }
}
