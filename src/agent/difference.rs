//! How a copy differs from its manifest, field by field. A Secret's values never leave this module.
//!
//! A field that only the copy has counts if its `managedFields` say that a deployer or a person set it. What the
//! member's API server filled in does not, nor what was injected, nor labels and annotations that the manifest lacks.

pub use flotilla_api::compare::Difference;
use flotilla_api::compare::{Owners, compare};
use flotilla_api::defaults::written;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::schema;
use flotilla_api::well_known::without_control_plane_marks;
use flotilla_interpreter::{AUTOSCALED, Interpreter, LEFT_OVER, node_ports};
use serde_json::{Map, Value};

use super::adopt::deployers;
use super::mark::FIELD_MANAGER;

const HIDDEN: &str = "(hidden)";
const FIELDS_IN_SUMMARY: usize = 5;

/// Leaves out what the member owns, such as an autoscaler's replicas.
pub async fn differences(
    interpreter: &Interpreter,
    manifest: &Value,
    live: &Value,
) -> Result<Vec<Difference>, ApiError> {
    let (mut desired, mut found) = (manifest.clone(), live.clone());
    // Nothing scales this copy any more, and the hub shows another count.
    if desired.annotation(AUTOSCALED) == Some(LEFT_OVER) {
        desired.unset(&["metadata", "annotations", AUTOSCALED]);
    }
    interpreter.retain(&mut desired, live).await?;
    desired = node_ports::as_in(live, &desired).unwrap_or(desired);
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
    let mut sent = desired.clone();
    written::leave_to_member(&mut sent);
    let (mut theirs, mut ours, deployers) = (Value::Null, Value::Null, deployers(live, &sent));
    for entry in live.items(&["metadata", "managedFields"]).iter().filter(|entry| entry["fieldsV1"].is_object()) {
        let (manager, fields) = (entry.text(&["manager"]), &entry["fieldsV1"]);
        if manager == FIELD_MANAGER {
            json_patch::merge(&mut ours, fields);
        } else if manager.starts_with("kubectl") || deployers.contains(&entry) {
            json_patch::merge(&mut theirs, fields);
        }
    }
    for fields in [&mut theirs, &mut ours] {
        fields.unset(&["f:metadata"]);
        // An empty set would mean that someone set the whole object.
        if fields.as_object().is_some_and(Map::is_empty) {
            *fields = Value::Null;
        }
    }
    let [mut all, from_sent] = [desired, sent]
        .map(|hub| compare(&without_control_plane_marks(hub), &found, Owners { theirs: &theirs, ours: &ours }));
    // A default that was not sent differs only if one of those managers has set it otherwise.
    all.retain(|one| {
        from_sent.iter().any(|other| other.path.starts_with(&one.path) || one.path.starts_with(&other.path))
    });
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
