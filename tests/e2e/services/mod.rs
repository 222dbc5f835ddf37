//! Services across real members: exports and imports, MultiClusterServices, and a proxy that follows them.

mod exports;
mod front_door;
mod multi_cluster;
mod standard;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::scene::{Scene, arrives, merged};
use crate::harness::{Api, eventually};

const MCS_API: &str = "multicluster.x-k8s.io/v1alpha1";
const QUICK: &[&str] = &["--cluster-failure-threshold=1s", "--cluster-success-threshold=1s"];

fn definitions() -> [Value; 2] {
    let crd = |plural| {
        let name = format!("{plural}.multicluster.x-k8s.io");
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}})
    };
    ["serviceexports", "serviceimports"].map(crd)
}

/// Sends the hub's own two CRDs to the members, where an earlier test may have left them.
pub fn send_definitions(s: &Scene) {
    let crds = definitions();
    let policy = s.policy("definitions", &[&crds[0], &crds[1]], json!({"conflictResolution": "Overwrite"}));
    s.hub.create(&merged(policy, json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}})));
    s.members.iter().for_each(|member| crds.iter().for_each(|crd| drop(arrives(member, crd, |_| true))));
}

fn multi_cluster_service(s: &Scene, spec: Value) -> Value {
    s.object("networking.karmada.io/v1alpha1", "MultiClusterService", "web", json!({"spec": spec}))
}

/// The slices in the scene's namespace that a label selector picks.
fn slices(api: &Api, ns: &str, selector: &str) -> Vec<Value> {
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{ns}/endpointslices?labelSelector={selector}");
    api.get(&path).unwrap()["items"].as_array().unwrap().clone()
}

/// Waits until a Service has so many ready pods of each member behind it.
#[track_caller]
fn backs_become(api: &Api, ns: &str, service: &str, wanted: [usize; 2]) {
    eventually(&format!("{service} has {wanted:?} endpoints"), || {
        let slices = slices(api, ns, &format!("kubernetes.io/service-name%3D{service}"));
        let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten());
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        let addresses: BTreeSet<_> = ready.map(|endpoint| endpoint["addresses"][0].as_str().unwrap()).collect();
        let found = ["10.1.", "10.2."].map(|network| addresses.iter().filter(|ip| ip.starts_with(network)).count());
        if found == wanted { Ok(()) } else { Err(found) }
    });
}

/// Waits until no slice on the hub or in a member, and no Work, is left of a Service's collection.
#[track_caller]
fn nothing_is_left(s: &Scene) {
    for api in [&*s.hub, &*s.members[0], &*s.members[1]] {
        eventually("no slice is left", || slices(api, &s.ns, "multicluster.kubernetes.io/source-cluster").is_empty());
    }
    for label in ["flotilla.io/collect", "flotilla.io/endpoints-of"] {
        let path = format!("/apis/work.karmada.io/v1alpha1/works?labelSelector={label}");
        eventually("no Work is left", || s.hub.get(&path).unwrap()["items"] == json!([]));
    }
}
