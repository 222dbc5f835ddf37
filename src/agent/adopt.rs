//! Decides whether to adopt a live object, and takes over the fields of whoever deployed it before us.
//!
//! Server-side apply removes only what its own manager set. Without the takeover, a field that is later removed on the
//! hub would live on in the member. Labels and annotations that the hub does not set stay with their owners, and
//! so does all that was injected, such as a CA or a sidecar.

use std::time::Duration;

use flotilla_api::compare::covers;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::{ADOPTING, FROM_KARMADA, KARMADAS_MARK};
use flotilla_api::mcs;
use serde_json::{Map, Value, json};

use super::apply::{Outcome, Turn};
use super::difference::{differences, summary};
use super::mark::{self, FIELD_MANAGER};
use super::{Agent, Hub, clusterset};

/// An object that is not ours is not watched, so only asking shows when it has gone.
pub const RECHECK_FOREIGN: Duration = Duration::from_secs(10);
/// An automatic import gives way to any other Work, and its clients have no Service in between.
const RECHECK_AUTOMATIC: Duration = Duration::from_millis(500);
const RECHECK_MEMBERS_NAMESPACE: Duration = Duration::from_secs(60);

impl<H: Hub> Agent<H> {
    /// What stands in the way of adopting an object that someone else made, if anything does.
    pub(super) async fn why_not_adopt(&self, turn: Turn<'_>, live: &Value) -> Result<Option<String>, ApiError> {
        let is_taking_over =
            || self.hub.cluster().is_some_and(|it| it.annotation(FROM_KARMADA).as_deref() == Some(ADOPTING));
        if turn.overwrites() || live.label(KARMADAS_MARK).is_some() && is_taking_over() {
            return Ok(None);
        }
        if clusterset::is_left_for(turn, live) {
            return Ok(None);
        }
        // Another hub would take its copy back.
        if !turn.work.spec.adopt_if_identical || live.annotation(mark::APPLIED).is_some() {
            return Ok(Some("To adopt it, set conflictResolution: Overwrite in the policy".into()));
        }
        let fields = summary(&differences(&self.interpreter, turn.manifest, live).await?);
        Ok(fields.map(|fields| format!("It is adopted once it no longer differs in {fields}: see `flotilla diff`")))
    }

    /// Leaves alone an object that someone else made.
    pub(super) fn stand_aside(&self, turn: Turn<'_>, wanted: &str, live: &Value, advice: &str) -> Outcome {
        let outcome = Outcome::new(wanted, None);
        if live["kind"] == "Namespace" && live["apiVersion"] == "v1" {
            self.queue.add_after(turn.object.key.name.clone(), RECHECK_MEMBERS_NAMESPACE);
            return outcome;
        }
        let why = format!(
            "{} {} already exists in the member and is not managed by this control plane; it is left alone. {advice}",
            live.text(&["kind"]),
            turn.address.name,
        );
        let is_leaving = mark::is_marked_by(live, self.hub.id()) && live.label(mcs::MAKER_LABEL) == Some(mcs::MAKER);
        outcome.refused(why, if is_leaving { RECHECK_AUTOMATIC } else { RECHECK_FOREIGN })
    }
}

/// The `managedFields` that `live` should have before `desired` is applied, or `None` if there is nothing to take over.
/// Unless it `is_adopted`, that is only what we have written whole.
pub fn taken_over(live: &Value, desired: &Value, is_adopted: bool) -> Option<Vec<Value>> {
    let (mut kept, mut taken, mut changed) = (Vec::new(), json!({}), false);
    let deployers = if is_adopted { deployers(live, desired) } else { Vec::new() };
    for entry in live.items(&["metadata", "managedFields"]) {
        let whole_object = entry["subresource"].is_null() && entry["apiVersion"] == desired["apiVersion"];
        if whole_object && entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply" {
            json_patch::merge(&mut taken, &entry["fieldsV1"]);
        } else if whole_object
            && (deployers.contains(&entry)
                || entry["manager"] == FIELD_MANAGER && overlap(&entry["fieldsV1"], desired) > 0)
        {
            let (theirs, ours) = split(entry["fieldsV1"].clone(), desired);
            json_patch::merge(&mut taken, &ours);
            let mut entry = entry.clone();
            entry.set(&["fieldsV1"], theirs);
            kept.extend(Some(entry).filter(|entry| !entry["fieldsV1"].is_null()));
            changed = true;
        } else {
            kept.push(entry.clone());
        }
    }
    kept.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": desired["apiVersion"],
        "fieldsType": "FieldsV1", "fieldsV1": taken,
    }));
    changed.then_some(kept)
}

/// The entries of `managedFields` that come from whoever deployed `live`: the managers that set most of what `desired` sets,
/// and the tools that people run. An injector or a controller sets little of it, or none.
pub fn deployers<'a>(live: &'a Value, desired: &Value) -> Vec<&'a Value> {
    let entries = live.items(&["metadata", "managedFields"]).iter();
    let all = Vec::from_iter(entries.map(|entry| (entry, overlap(&entry["fieldsV1"], desired))));
    let most = all.iter().map(|(_, shared)| *shared).max();
    let is_tool = |entry: &Value| ["kubectl", "helm"].iter().any(|tool| entry.text(&["manager"]).starts_with(tool));
    let found = all.into_iter().filter(|(entry, shared)| *shared > 0 && (Some(*shared) == most || is_tool(entry)));
    found.map(|(entry, _)| entry).collect()
}

/// How many of a manager's `fields` are set in `desired` too.
fn overlap(fields: &Value, desired: &Value) -> usize {
    let count = |(step, below): (&String, &Value)| match step.split_once(':')? {
        ("f", name) => desired.get(name).map(|value| if *below == json!({}) { 1 } else { overlap(below, value) }),
        ("v", item) => Some(desired.items(&[]).contains(&serde_json::from_str(item).ok()?).into()),
        ("k", key) => {
            // Whoever applies a part of an item must name its key, and does not deploy it by that.
            let key: Map<_, _> = serde_json::from_str(key).unwrap_or_default();
            let mut below = below.clone();
            below.map_mut(&[]).retain(|step, _| step.strip_prefix("f:").is_none_or(|name| !key.contains_key(name)));
            let is_it = |item: &&Value| key.iter().all(|(name, value)| covers(value, &item[name]));
            desired.items(&[]).iter().find(is_it).map(|item| overlap(&below, item))
        }
        _ => None,
    };
    fields.as_object().into_iter().flatten().filter_map(count).sum()
}

/// A deployer's fields, as those that stay its own (or null) and those that become ours.
fn split(mut fields: Value, desired: &Value) -> (Value, Value) {
    let mut theirs = json!({"f:metadata": fields.unset(&["f:metadata"]), "f:status": fields.unset(&["f:status"])});
    for section in ["labels", "annotations"] {
        for key in desired["metadata"][section].as_object().into_iter().flat_map(|marks| marks.keys()) {
            let path = ["f:metadata", &format!("f:{section}"), &format!("f:{key}")];
            fields.set(&path, theirs.unset(&path));
        }
        theirs.unset_if_empty(&["f:metadata", &format!("f:{section}")]);
    }
    theirs.map_mut(&[]).retain(|_, below| below.as_object().is_some_and(|below| !below.is_empty()));
    (Some(theirs).filter(|theirs| *theirs != json!({})).into(), fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deployers_fields_become_ours_and_a_controllers_do_not() {
        let entry = |manager: &str, fields| json!({"manager": manager, "operation": "Update", "apiVersion": "v1", "fieldsV1": fields});
        let labels = |labels| json!({"f:labels": labels});
        let controller = entry("kube-controller-manager", json!({"f:spec": {"f:volumeName": {}}}));
        let deployer = entry(
            "kubectl",
            json!({
                "f:metadata": labels(json!({"f:app": {}, "f:local": {}})), "f:spec": {"f:size": {}, "f:old": {}},
            }),
        );
        let live = json!({"metadata": {"managedFields": [deployer, controller]}});
        let desired = json!({"apiVersion": "v1", "metadata": {"labels": {"app": "web"}}, "spec": {"size": 1}});
        let entries = taken_over(&live, &desired, true).unwrap();
        assert_eq!(entries[..2], [entry("kubectl", json!({"f:metadata": labels(json!({"f:local": {}}))})), controller]);
        assert_eq!(
            entries[2]["fieldsV1"],
            json!({"f:metadata": labels(json!({"f:app": {}})), "f:spec": {"f:size": {}, "f:old": {}}})
        );
        assert_eq!(taken_over(&json!({"metadata": {"managedFields": entries}}), &desired, true), None);
        assert_eq!(taken_over(&live, &desired, false), None);
    }

    #[test]
    fn to_add_to_a_list_or_to_one_of_its_items_is_not_to_deploy() {
        let desired = json!({"webhooks": [{"name": "a", "clientConfig": {"url": "u"}}], "finalizers": ["x"]});
        let item = |name: &str, fields| json!({"f:webhooks": {format!(r#"k:{{"name":"{name}"}}"#): fields}});
        for (fields, deploys) in [
            (item("a", json!({"f:clientConfig": {"f:url": {}}})), true),
            (item("a", json!({"f:clientConfig": {"f:caBundle": {}}})), false),
            (item("a", json!({".": {}, "f:name": {}, "f:clientConfig": {"f:caBundle": {}}})), false),
            (item("b", json!({".": {}, "f:name": {}, "f:clientConfig": {"f:url": {}}})), false),
            (json!({"f:finalizers": {"v:\"y\"": {}}}), false),
            (json!({"f:webhooks": {}}), true),
        ] {
            assert_eq!(overlap(&fields, &desired) > 0, deploys, "{fields}");
        }
    }

    #[test]
    fn an_injector_that_also_changes_a_field_of_the_manifest_is_no_deployer() {
        let entry = |manager: &str, fields| json!({"manager": manager, "fieldsV1": fields});
        let all = [
            entry("argocd", json!({"f:a": {}, "f:b": {}})),
            entry("mesh", json!({"f:policy": {}, "f:caBundle": {}})),
            entry("kubectl-edit", json!({"f:c": {}})),
        ];
        let live = json!({"metadata": {"managedFields": all}});
        assert_eq!(deployers(&live, &json!({"a": 1, "b": 1, "c": 1, "policy": 1})), [&all[0], &all[2]]);
    }
}
