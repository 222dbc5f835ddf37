//! The template that a member's object makes, and what adopting a copy with a template would change. Pure.

use anyhow::Result;
use flotilla_api::compare::{Owners, compare};
use flotilla_api::json::Json;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::CONFLICT_RESOLUTION;
use flotilla_api::{defaults, schema};
use flotilla_interpreter::{AUTOSCALED, Interpreter};
use serde_json::Value;

use super::skip::kind;
use crate::neat::{self, LAST_APPLIED};

pub fn template_of(resource: &Resource, object: &Value) -> Value {
    let mut template = neat::clean(object.clone());
    // On a copy it repeats its old policy, and on a template it would beat the new one.
    template.unset(&["metadata", "annotations", CONFLICT_RESOLUTION]);
    template.unset_if_empty(&["metadata", "annotations"]);
    if kind(object) == ("", "Service") {
        release_node_ports(&mut template, object);
        // A default that comes with the IP, and so later than the others. Without a selector it may be another.
        if template["spec"]["ipFamilyPolicy"] == "SingleStack" && template["spec"]["selector"].is_object() {
            template.unset(&["spec", "ipFamilyPolicy"]);
        }
    }
    neat::without_defaults(resource, template)
}

/// A port that the member chose may be taken in the next one. It keeps those that an update leaves out.
fn release_node_ports(template: &mut Value, service: &Value) {
    let last: Value = service.annotation(LAST_APPLIED).and_then(|text| text.parse().ok()).unwrap_or_default();
    let owners = service.items(&["metadata", "managedFields"]);
    let is_owned = |path: &[&str]| owners.iter().any(|entry| !entry["fieldsV1"]["f:spec"].at(path).is_null());
    // A file that no server has seen holds only what its author chose.
    if service.text(&["metadata", "uid"]).is_empty() {
        return;
    }
    for port in template.items_mut(&["spec", "ports"]) {
        let key = format!(r#"k:{{"port":{},"protocol":{}}}"#, port["port"], port["protocol"]);
        let was_applied = last.items(&["spec", "ports"]).iter().any(|one| one["nodePort"] == port["nodePort"]);
        if !was_applied && !is_owned(&["f:ports", &key, "f:nodePort"]) {
            port.unset(&["nodePort"]);
        }
    }
    if last["spec"]["healthCheckNodePort"].is_null() && !is_owned(&["f:healthCheckNodePort"]) {
        template.unset(&["spec", "healthCheckNodePort"]);
    }
}

/// The paths of the fields of `live` that sending `manifest` would change. Values stay out, since they may be secret.
pub async fn changes(
    resource: &Resource,
    mut manifest: Value,
    live: &Value,
    is_autoscaled: bool,
) -> Result<Vec<String>> {
    let mut live = neat::clean(live.clone());
    // It tells the agent what to send, and is not itself sent.
    for object in [&mut manifest, &mut live] {
        object.unset(&["metadata", "annotations", defaults::written::WRITTEN]);
    }
    schema::normalize(resource.schema(), &mut manifest)?;
    // A newer member's fields, which the hub does not know and so would take away.
    let mut paths = schema::normalize(resource.schema(), &mut live)?;
    manifest.set(&["metadata", "annotations", AUTOSCALED], is_autoscaled.then_some("true"));
    Interpreter::default().retain(&mut manifest, &live).await?;
    if kind(&live) == ("", "Service") {
        let keep = |ours: &mut Value, theirs: &Value, field: &str| {
            if ours[field].is_null() {
                ours.set(&[field], theirs[field].clone());
            }
        };
        let ports = manifest.items_mut(&["spec", "ports"]).iter_mut().zip(live.items(&["spec", "ports"]));
        ports.for_each(|(ours, theirs)| keep(ours, theirs, "nodePort"));
        for field in ["healthCheckNodePort", "ipFamilies", "ipFamilyPolicy"] {
            manifest.at_mut(&["spec"]).into_iter().for_each(|ours| keep(ours, &live["spec"], field));
        }
    }
    // Adoption adds labels and annotations, and takes none away.
    for section in ["labels", "annotations"] {
        let path = ["metadata", section];
        manifest.map_mut(&path).retain(|key, _| key != CONFLICT_RESOLUTION && !live.at(&path)[key].is_null());
        live.map_mut(&path).retain(|key, _| !manifest.at(&path)[key].is_null());
    }
    // An older member lacks some of the hub's defaults, and drops them on arrival.
    defaults::apply(resource, &mut manifest);
    defaults::apply(resource, &mut live);
    paths.extend(compare(&manifest, &live, Owners::anyone()).into_iter().map(|difference| difference.path));
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use flotilla_api::resource::Catalog;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn an_objects_own_template_changes_nothing_and_any_other_is_caught(
            image in "(nginx|nginx:latest|nginx:1\\.27)",
            pull in "(Always|IfNotPresent|Never)",
            grace in 29..32i64,
            history in 9..12i64,
            cpu in "(1|500m)",
        ) {
            let catalog = Catalog::built_in();
            let resource = catalog.by_kind("apps/v1", "Deployment").unwrap();
            let container = json!({"name": "main", "image": image, "imagePullPolicy": pull, "resources": {"limits": {"cpu": cpu}}});
            let mut live = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "uid": "u"}, "spec": {
                "replicas": 3, "revisionHistoryLimit": history,
                "template": {"spec": {"terminationGracePeriodSeconds": grace, "containers": [container]}},
            }});
            defaults::apply(resource, &mut live);
            let template = template_of(resource, &live);
            let changed = |live: &Value, scaled| futures::executor::block_on(changes(resource, template.clone(), live, scaled)).unwrap();
            prop_assert_eq!(changed(&live, false), [""; 0]);

            live["spec"]["replicas"] = 7.into();
            live["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = (grace + 1).into();
            prop_assert_eq!(changed(&live, true), ["spec.template.spec.terminationGracePeriodSeconds"]);
            prop_assert_eq!(changed(&live, false).len(), 2);
            live["spec"]["template"]["spec"]["fromTheFuture"] = true.into();
            prop_assert_eq!(&changed(&live, true)[0], "spec.template.spec.fromTheFuture");
        }
    }
}
