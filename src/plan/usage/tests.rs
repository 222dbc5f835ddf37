use flotilla_api::karmada::endpoints::CARRIES_LABEL;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::{NEEDED_BEFORE, NEEDS_SELECTED, Vitals};
use serde_json::{Value, from_value, json};

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    (body["apiVersion"], body["kind"]) = (api_version.into(), kind.into());
    body["metadata"]["name"] = name.into();
    if !kind.starts_with("Cluster") && kind != "Namespace" {
        body["metadata"]["namespace"] = "shop".into();
    }
    body
}

fn web() -> Value {
    let container = json!({"envFrom": [{"configMapRef": {"name": "conf"}}, {"secretRef": {"name": "issued"}}]});
    let pod = json!({"serviceAccountName": "runner", "containers": [container]});
    let template = json!({"metadata": {"labels": {"app": "web", "tier": "front"}}, "spec": pod});
    object("apps/v1", "Deployment", "web", json!({"spec": {"template": template}}))
}

/// Each with whether `web` needs it, and whether it does so even once its template has been deleted.
fn neighbours() -> Vec<(Value, bool, bool)> {
    let selects = |labels: Value| json!({"spec": {"selector": labels}});
    let granted = |kind, role| {
        let subjects = json!([{"kind": "ServiceAccount", "namespace": "shop", "name": "runner"}]);
        json!({"subjects": subjects, "roleRef": {"kind": kind, "name": role}})
    };
    let path = json!({"backend": {"service": {"name": "front"}}});
    let routes = json!({"spec": {"tls": [{"secretName": "tls"}], "rules": [{"http": {"paths": [path]}}]}});
    let scales = json!({"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}});
    let refers = json!({"spec": {"rules": [{"backendRefs": [{"name": "front"}]}]}});
    vec![
        (object("v1", "Namespace", "shop", json!({})), true, true),
        (object("v1", "ConfigMap", "conf", json!({})), true, true),
        (object("v1", "ConfigMap", "other", json!({})), false, false),
        (object("v1", "ServiceAccount", "runner", json!({"imagePullSecrets": [{"name": "pull"}]})), true, true),
        (object("v1", "Secret", "pull", json!({})), true, true),
        (object(RBAC, "RoleBinding", "reads", granted("Role", "reader")), true, true),
        (object(RBAC, "Role", "reader", json!({})), true, true),
        (object(RBAC, "ClusterRoleBinding", "views", granted("ClusterRole", "viewer")), true, true),
        (object(RBAC, "ClusterRole", "viewer", json!({})), true, true),
        (object("v1", "Service", "front", selects(json!({"app": "web", "tier": "front"}))), true, false),
        (object("v1", "Service", "back", selects(json!({"app": "web", "tier": "back"}))), false, false),
        (object("multicluster.x-k8s.io/v1alpha1", "ServiceExport", "front", json!({})), true, false),
        (object("networking.k8s.io/v1", "Ingress", "door", routes), true, false),
        (object("v1", "Secret", "tls", json!({})), true, false),
        (object("gateway.networking.k8s.io/v1", "HTTPRoute", "route", refers), true, false),
        (object("networking.k8s.io/v1", "NetworkPolicy", "all", json!({"spec": {"podSelector": {}}})), true, false),
        (object("autoscaling/v2", "HorizontalPodAutoscaler", "size", scales), true, false),
        (object("cert-manager.io/v1", "Certificate", "cert", json!({"spec": {"secretName": "issued"}})), true, false),
        (object("cert-manager.io/v1", "Certificate", "idle", json!({"spec": {"secretName": "spare"}})), false, false),
    ]
}

fn name(manifest: &Value) -> String {
    Identity::of_manifest(manifest).work_name()
}

fn add(usage: &mut Usage, manifest: &Value, metadata: Value, is_finished: bool) {
    let status = json!({"conditions": [{"type": "Applied", "status": "True"}], "manifestStatuses": [{"status": {}}]});
    let work = json!({"metadata": metadata, "spec": {"workload": {"manifests": [manifest]}}, "status": status});
    let vitals = |_: &Value, _: &Value| Vitals { is_finished, ..Vitals::default() };
    usage.set(&name(manifest), Some(Profile::of(&from_value(work).unwrap(), vitals)));
}

fn shop() -> Usage {
    let mut usage = Usage::default();
    for manifest in neighbours().iter().map(|(manifest, ..)| manifest).chain([&web()]) {
        add(&mut usage, manifest, json!({}), false);
    }
    usage
}

fn is_kept_by_web(usage: &Usage, manifest: &Value, cause: Cause, lag: Lag) -> bool {
    let own = name(&web());
    let lag = |user: &str| if user == own { lag } else { Lag::default() };
    usage.keepers(&name(manifest), cause, lag).is_some()
}

#[test]
fn a_workload_keeps_what_it_uses_and_what_leads_to_it() {
    let (usage, outdated) = (shop(), Lag { is_outdated: true, is_cut_off: false });
    let needed = usage.needed_by(&name(&web()));
    for (manifest, is_needed, outlasts_deletion) in neighbours() {
        assert_eq!(is_kept_by_web(&usage, &manifest, Cause::Move, Lag::default()), is_needed, "{manifest}");
        assert_eq!(is_kept_by_web(&usage, &manifest, Cause::Deletion, outdated), outlasts_deletion, "{manifest}");
        assert!(!is_kept_by_web(&usage, &manifest, Cause::Deletion, Lag::default()), "{manifest}");
        assert_eq!(needed.contains(&*name(&manifest)), is_needed && manifest["kind"] != "Namespace", "{manifest}");
    }
}

#[test]
fn once_the_workload_has_gone_the_rest_follows_and_no_two_wait_for_each_other() {
    let mut usage = shop();
    let mut left = Vec::from_iter(neighbours().into_iter().map(|(manifest, ..)| manifest).chain([web()]));
    while !left.is_empty() {
        let free = left.iter().position(|it| usage.keepers(&name(it), Cause::Move, |_| Lag::default()).is_none());
        usage.set(&name(&left.remove(free.expect("a deadlock"))), None);
    }
    assert!(usage.wanted_by.is_empty() && usage.offered_by.is_empty());
}

#[test]
fn a_workloads_marks_tie_more_to_it_and_its_end_frees_all() {
    let other = object("v1", "ConfigMap", "other", json!({"metadata": {"labels": {"for": "web"}}}));
    let selected =
        |value| json!([[Identity::of_manifest(&other).nameless().work_name(), {"matchLabels": {"for": value}}]]);
    let policy = json!({"propagationpolicy.karmada.io/permanent-id": "1"});
    for (metadata, is_finished, cause, is_kept) in [
        (json!({"labels": policy}), false, Cause::Move, true),
        (json!({"labels": policy}), true, Cause::Move, false),
        (json!({"labels": policy}), false, Cause::Deletion, false),
        (json!({"annotations": {NEEDED_BEFORE: name(&other)}}), false, Cause::Deletion, true),
        (json!({"annotations": {NEEDS_SELECTED: selected("web").to_string()}}), false, Cause::Move, true),
        (json!({"annotations": {NEEDS_SELECTED: selected("db").to_string()}}), false, Cause::Move, false),
    ] {
        let mut usage = Usage::default();
        add(&mut usage, &other, json!({"labels": policy}), false);
        add(&mut usage, &web(), metadata.clone(), is_finished);
        assert_eq!(is_kept_by_web(&usage, &other, cause, Lag::default()), is_kept, "{metadata}");
    }
}

#[test]
fn a_protected_workload_keeps_all_of_it_while_its_namespace_is_deleted() {
    let (mut usage, mut protected) = (shop(), web());
    protected["metadata"]["labels"] = json!({flotilla_api::well_known::PROTECTED_LABEL: "Always"});
    add(&mut usage, &protected, json!({}), false);
    for (manifest, is_needed, _) in neighbours() {
        let cut_off = Lag { is_outdated: false, is_cut_off: true };
        assert_eq!(is_kept_by_web(&usage, &manifest, Cause::Deletion, cut_off), is_needed, "{manifest}");
    }
}

#[test]
fn an_automatic_import_keeps_neither_its_namespace_nor_its_definition() {
    let names = json!({"spec": {"group": "multicluster.x-k8s.io", "names": {"kind": "ServiceImport"}}});
    let mut definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "imports", names);
    definition["metadata"]["namespace"].take();
    let containers = [definition, object("v1", "Namespace", "shop", json!({}))];
    let import = object("multicluster.x-k8s.io/v1beta1", "ServiceImport", "web", json!({}));
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", "web", json!({}));
    for (labels, is_kept) in [(json!({}), true), (json!({CARRIES_LABEL: "web"}), false)] {
        let mut usage = Usage::default();
        for manifest in [&import, &slice] {
            add(&mut usage, manifest, json!({"labels": labels}), false);
        }
        for container in &containers {
            add(&mut usage, container, json!({}), false);
            assert_eq!(usage.keepers(&name(container), Cause::Move, |_| Lag::default()).is_some(), is_kept);
        }
    }
}
