//! How a copy differs from its manifest, field by field. A Secret's values never leave this module.
//!
//! A field that only the copy has counts if its `managedFields` say that someone set it. What the member's API server
//! filled in does not, nor do labels and annotations that the manifest lacks.

use std::collections::{BTreeSet, HashSet};

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::schema;
use flotilla_api::well_known::without_control_plane_marks;
use flotilla_interpreter::Interpreter;
use serde::Serialize;
use serde_json::{Map, Value};

use super::drift::covers;
use super::mark::FIELD_MANAGER;

const HIDDEN: &str = "(hidden)";
const FIELDS_IN_SUMMARY: usize = 5;

/// A side that lacks the field is null.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub path: String,
    pub hub: Value,
    pub member: Value,
}

/// The parts of `managedFields` below one field.
#[derive(Clone, Copy)]
struct Owners<'a> {
    theirs: &'a Value,
    ours: &'a Value,
}

/// Leaves out what the member owns, such as an autoscaler's replicas.
pub async fn differences(
    interpreter: &Interpreter,
    manifest: &Value,
    live: &Value,
) -> Result<Vec<Difference>, ApiError> {
    let (mut desired, mut found) = (manifest.clone(), live.clone());
    interpreter.retain(&mut desired, live).await?;
    if let Some(schema) = schema::of(desired.text(&["apiVersion"]), desired.text(&["kind"])) {
        // An override may write what a server stores differently. What our schema lacks, the member's may have.
        let mut stored = desired.clone();
        if schema::normalize(schema, &mut stored).is_ok_and(|unknown| unknown.is_empty()) {
            desired = stored;
        }
    }
    for side in [&mut desired, &mut found] {
        interpreter.strip(side);
        side.unset(&["status"]);
    }
    let (mut theirs, mut ours) = (Value::Null, Value::Null);
    for entry in live.items(&["metadata", "managedFields"]).iter().filter(|entry| entry["fieldsV1"].is_object()) {
        json_patch::merge(if entry["manager"] == FIELD_MANAGER { &mut ours } else { &mut theirs }, &entry["fieldsV1"]);
    }
    for fields in [&mut theirs, &mut ours] {
        fields.unset(&["f:metadata"]);
        // An empty set would mean that someone set the whole object.
        if fields.as_object().is_some_and(Map::is_empty) {
            *fields = Value::Null;
        }
    }
    let mut all = Vec::new();
    compare("", &without_control_plane_marks(desired), &found, Owners { theirs: &theirs, ours: &ours }, &mut all);
    if manifest["kind"] == "Secret" {
        let values = all.iter_mut().flat_map(|one| [&mut one.hub, &mut one.member]);
        values.filter(|value| !value.is_null()).for_each(|value| *value = HIDDEN.into());
    }
    Ok(all)
}

/// The first few paths, for a condition that people who may not read the object can see.
pub fn summary(differences: &[Difference]) -> Option<String> {
    let paths = Vec::from_iter(
        differences.iter().take(FIELDS_IN_SUMMARY).map(|one| &one.path[..one.path.floor_char_boundary(200)]),
    );
    match differences.len() - paths.len() {
        0 => (!paths.is_empty()).then(|| paths.join(", ")),
        more => Some(format!("{} and {more} more", paths.join(", "))),
    }
}

fn compare(path: &str, hub: &Value, member: &Value, owners: Owners, all: &mut Vec<Difference>) {
    let differs = match (hub, member) {
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            let keys = [hub, member].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
            for key in BTreeSet::from_iter(keys) {
                compare(&join(path, key), &hub[key], &member[key], owners.below(&format!("f:{key}")), all);
            }
            false
        }
        (Value::Array(wanted), Value::Array(held)) => !compare_items(path, wanted, held, owners, all),
        // Servers leave out what is empty.
        (Value::Array(items), Value::Null) | (Value::Null, Value::Array(items)) if items.is_empty() => false,
        (Value::Null, _) => !member.is_null() && owners.exist(),
        _ => hub != member,
    };
    if differs {
        all.push(Difference { path: path.into(), hub: hub.clone(), member: member.clone() });
    }
}

/// Pairs items by name if they all have one, and else by position. Returns false if they cannot be paired.
fn compare_items(path: &str, wanted: &[Value], held: &[Value], owners: Owners, all: &mut Vec<Difference>) -> bool {
    let Some((wanted_names, held_names)) = names(wanted).zip(names(held)) else {
        for (index, (hub, member)) in wanted.iter().zip(held).enumerate().filter(|_| wanted.len() == held.len()) {
            compare(&format!("{path}[{index}]"), hub, member, owners.of_item(member), all);
        }
        return wanted.len() == held.len();
    };
    let at = |name: &str| format!("{path}[{}]", word(name));
    for (hub, name) in wanted.iter().zip(&wanted_names) {
        match held.iter().find(|member| member["name"] == *name) {
            Some(member) => compare(&at(name), hub, member, owners.of_item(member), all),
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
    /// Whoever else set a field as a whole set all that is in it. In one of ours, the rest is the server's defaults.
    fn below(self, key: &str) -> Self {
        let is_whole = self.theirs.as_object().is_some_and(Map::is_empty);
        Self { theirs: if is_whole { self.theirs } else { &self.theirs[key] }, ours: &self.ours[key] }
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

    fn found(manifest: &Value, live: &Value) -> Vec<Difference> {
        futures::executor::block_on(differences(&Interpreter::default(), manifest, live)).unwrap()
    }

    #[test]
    fn what_someone_changed_differs_and_what_the_server_filled_in_does_not() {
        let env = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name, "value": "1"})));
        let manifest = json!({
            "apiVersion": "example.com/v1", "kind": "Widget",
            "metadata": {"name": "w", "labels": {"a.io/b": "1"}, "annotations": {"work.karmada.io/name": "w"}},
            "spec": {"size": 1, "env": env(&["A", "B"]), "args": ["x"], "none": []},
        });
        let item = r#"k:{"name":"C"}"#;
        let cases = [
            (json!({"spec": {"filled": 1}, "status": {"a": 1}}), json!({"f:size": {}}), ""),
            (json!({"metadata": {"labels": {"own": "1"}, "annotations": null}}), json!({"f:size": {}}), ""),
            (json!({"metadata": {"labels": {"a.io/b": "2"}}}), json!({"f:size": {}}), r#"metadata.labels["a.io/b"]"#),
            (json!({"spec": {"size": 2, "args": ["x", "y"]}}), json!({"f:size": {}}), "spec.args, spec.size"),
            (json!({"spec": {"size": null, "args": ["y"]}}), json!({"f:args": {}}), "spec.args[0], spec.size"),
            (json!({"spec": {"added": {"a": 1}}}), json!({"f:added": {}}), "spec.added.a"),
            (json!({"spec": {"env": env(&["A", "C"])}}), json!({"f:env": {item: {}}}), "spec.env[B], spec.env[C]"),
            (json!({"spec": {"env": env(&["A", "B", "D"])}}), json!({"f:env": {item: {}}}), ""),
            (json!({"spec": {"env": env(&["B", "A"])}}), json!({"f:size": {}}), "spec.env[*].name"),
        ];
        for (patch, owned, expected) in cases {
            let mut live = manifest.clone();
            json_patch::merge(&mut live, &patch);
            live.set(&["metadata", "managedFields"], json!([{"manager": "kubectl", "fieldsV1": {"f:spec": owned}}]));
            assert_eq!(summary(&found(&manifest, &live)).unwrap_or_default(), expected, "{patch}");
        }
    }

    #[test]
    fn someone_who_only_added_a_label_owns_nothing_else() {
        let manifest = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
        let mut live = manifest.clone();
        let labeller = json!({"manager": "kubectl-label", "fieldsV1": {"f:metadata": {"f:labels": {"f:own": {}}}}});
        let added = json!({"metadata": {"labels": {"own": "1"}, "managedFields": [labeller]}, "spec": {"filled": 1}});
        json_patch::merge(&mut live, &added);
        assert_eq!(found(&manifest, &live), []);
    }

    #[test]
    fn a_secret_shows_which_keys_differ_and_no_value() {
        let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data});
        let all = found(&secret(json!({"a": "b25l", "b": "b25l"})), &secret(json!({"a": "dHdv"})));
        let expected = json!([
            {"path": "data.a", "hub": HIDDEN, "member": HIDDEN}, {"path": "data.b", "hub": HIDDEN, "member": null},
        ]);
        assert_eq!(json!(all), expected);
    }
}
