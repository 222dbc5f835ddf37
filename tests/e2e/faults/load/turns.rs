//! A member's agent takes turns between the namespaces of its workloads. The member's own revisions show the order.

use serde_json::{Value, json};

use crate::faults::report;
use crate::harness::scene::namespace;
use crate::harness::{Hub, Members, eventually, path_of, unique};

const BUSY_WORKS: usize = 200;

#[test]
fn a_work_is_not_kept_behind_all_those_of_a_busy_namespace() {
    let (members, hub) = (Members::lease(), Hub::start());
    let member = &members[0];
    let [busy, quiet] = ["busy", "quiet"].map(unique);
    let namespaces = [&busy, &quiet].map(|name| member.create(&namespace(name)));

    // All are there before the agent starts, and the quiet one is the last by name and by age.
    let execution = format!("karmada-es-{}", member.name);
    hub.create(&namespace(&execution));
    for (index, owner) in std::iter::repeat_n(&busy, BUSY_WORKS).chain([&quiet]).enumerate() {
        let name = format!("map-{index:03}");
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": owner}});
        hub.create(&json!({
            "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": name, "namespace": execution},
            "spec": {"workload": {"manifests": [map]}},
        }));
    }
    hub.join(member);

    let revisions = |namespace: &str, count: usize| {
        eventually("the copies arrive", || {
            let list =
                member.get(&format!("/api/v1/namespaces/{namespace}/configmaps?labelSelector=karmada.io/managed"))?;
            let revision = |map: &Value| map["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
            Some(Vec::from_iter(list["items"].as_array()?.iter().filter_map(revision))).filter(|all| all.len() == count)
        })
    };
    let own = revisions(&quiet, 1)[0];
    let ahead = revisions(&busy, BUSY_WORKS).into_iter().filter(|revision| *revision < own).count();
    // In order of arrival, all but one round of workers would be ahead.
    assert!(ahead < BUSY_WORKS * 3 / 4, "{ahead} of {BUSY_WORKS} were applied first");
    report("namespaces take turns", format!("{ahead} of {BUSY_WORKS} older Works were applied first"));
    drop(hub);
    namespaces.iter().for_each(|namespace| drop(member.delete(&path_of(namespace))));
}
