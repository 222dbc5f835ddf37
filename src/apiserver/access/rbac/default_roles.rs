//! The roles and bindings that every hub has. A start restores what is missing from them, and removes nothing that an
//! administrator added.

use flotilla_api::enrolment::{REGISTER_PATH, REGISTRARS};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::well_known::{self, CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES};
use flotilla_pki::MASTERS;
use flotilla_store::registry::Registry;
use serde_json::{Value, json};

use super::GROUP;

const AUTO_UPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

const READ: &str = "get list watch";
const WRITE: &str = "create delete deletecollection patch update";
const READ_WRITE: &str = "create delete deletecollection get list patch update watch";

/// Verbs, an API group and resources. With `URLS` for the group, verbs and paths.
type Row = (&'static str, &'static str, &'static str);
const URLS: &str = "-";

const PUBLIC: &str = "/healthz /livez /readyz /version /version/";

/// Each role's name, the role into which it is aggregated, and its rules.
#[rustfmt::skip]
const ROLES: &[(&str, Option<&str>, &[Row])] = &[
    ("cluster-admin", None, &[("*", "*", "*"), ("*", URLS, "*")]),
    ("system:public-info-viewer", None, &[("get", URLS, PUBLIC)]),
    ("system:discovery", None, &[("get", URLS, "/api /api/* /apis /apis/* /openapi /openapi/* /flotilla/trust"), ("get", URLS, PUBLIC)]),
    ("system:monitoring", None, &[("get", URLS, "/healthz /healthz/* /livez /livez/* /metrics /readyz /readyz/*")]),
    ("system:basic-user", None, &[
        ("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
        ("create", "authentication.k8s.io", "selfsubjectreviews"),
    ]),
    ("system:auth-delegator", None, &[
        ("create", "authentication.k8s.io", "tokenreviews"),
        ("create", "authorization.k8s.io", "subjectaccessreviews"),
    ]),
    ("system:node-bootstrapper", None, &[("create get list watch", "certificates.k8s.io", "certificatesigningrequests")]),
    ("flotilla:register", None, &[("post", URLS, REGISTER_PATH)]),
    ("system:aggregate-to-view", Some("view"), &[
        (READ, "", "configmaps endpoints events limitranges namespaces namespaces/status persistentvolumeclaims \
                    persistentvolumeclaims/status pods pods/log pods/status replicationcontrollers \
                    replicationcontrollers/scale replicationcontrollers/status resourcequotas resourcequotas/status \
                    serviceaccounts services services/status"),
        (READ, "apps", "controllerrevisions daemonsets daemonsets/status deployments deployments/scale \
                        deployments/status replicasets replicasets/scale replicasets/status statefulsets \
                        statefulsets/scale statefulsets/status"),
        (READ, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
        (READ, "batch", "cronjobs cronjobs/status jobs jobs/status"),
        (READ, "discovery.k8s.io", "endpointslices"),
        (READ, "events.k8s.io", "events"),
        ("get list", "metrics.k8s.io", "pods"),
        (READ, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
        (READ, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
        (READ, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"),
    ]),
    ("system:aggregate-to-edit", Some("edit"), &[
        (READ_WRITE, "", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
        (WRITE, "", "configmaps events persistentvolumeclaims pods replicationcontrollers \
                     replicationcontrollers/scale serviceaccounts services"),
        ("create", "", "pods/eviction serviceaccounts/token"),
        ("impersonate", "", "serviceaccounts"),
        (WRITE, "apps", "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets \
                         statefulsets/scale"),
        (WRITE, "autoscaling", "horizontalpodautoscalers"),
        (WRITE, "batch", "cronjobs jobs"),
        (READ_WRITE, "coordination.k8s.io", "leases"),
        (WRITE, "events.k8s.io", "events"),
        (WRITE, "networking.k8s.io", "ingresses networkpolicies"),
        (WRITE, "policy", "poddisruptionbudgets"),
        (WRITE, "resource.k8s.io", "resourceclaims resourceclaimtemplates"),
    ]),
    ("system:aggregate-to-admin", Some("admin"), &[
        ("create", "authorization.k8s.io", "localsubjectaccessreviews"),
        (READ_WRITE, GROUP, "rolebindings roles"),
    ]),
    // No Works: they carry Secrets, which `view` must not show. No writes to bindings: they skip the scheduler.
    ("karmada-view", Some("view"), &[
        ("get list", well_known::VIEW_GROUP, "copies surroundings unclaimed"),
        (READ, "autoscaling.karmada.io", "cronfederatedhpas cronfederatedhpas/status federatedhpas federatedhpas/status"),
        (READ, "policy.karmada.io", "overridepolicies propagationpolicies"),
        (READ, "policy.karmada.io", "federatedresourcequotas federatedresourcequotas/status"),
        (READ, "work.karmada.io", "resourcebindings resourcebindings/status"),
        (READ, "networking.karmada.io", "multiclusteringresses multiclusteringresses/status multiclusterservices \
                                         multiclusterservices/status"),
        (READ, "multicluster.x-k8s.io", "clusterprofiles clusterprofiles/status"),
        (READ, "multicluster.x-k8s.io", "serviceexports serviceexports/status serviceimports serviceimports/status"),
    ]),
    ("karmada-edit", Some("edit"), &[
        (WRITE, "autoscaling.karmada.io", "cronfederatedhpas federatedhpas"),
        (WRITE, "policy.karmada.io", "overridepolicies propagationpolicies"),
        (WRITE, "networking.karmada.io", "multiclusteringresses multiclusterservices"),
        (WRITE, "multicluster.x-k8s.io", "serviceexports serviceimports"),
    ]),
];

/// The roles that gather the rules of others, each before the role into which it is aggregated in turn.
const AGGREGATES: [(&str, Option<&str>); 3] = [("view", Some("edit")), ("edit", Some("admin")), ("admin", None)];

/// Each is named after its role, and binds it to these groups.
const BINDINGS: [(&str, &[&str]); 6] = [
    ("cluster-admin", &[MASTERS]),
    ("system:public-info-viewer", &["system:authenticated", "system:unauthenticated"]),
    ("system:discovery", &["system:authenticated"]),
    ("system:basic-user", &["system:authenticated"]),
    ("system:monitoring", &["system:monitoring"]),
    ("flotilla:register", &[REGISTRARS]),
];

pub async fn ensure(registry: &Registry) -> Result<(), ApiError> {
    let writes = objects().into_iter().map(async |wanted| {
        let collection = match wanted.text(&["kind"]) {
            "Role" => well_known::ROLES,
            "ClusterRole" => CLUSTER_ROLES,
            _ => CLUSTER_ROLE_BINDINGS,
        };
        let key = collection.key(wanted.namespace(), wanted.name());
        let Some(live) = registry.cache().get(&key) else { return registry.ensure(key, wanted).await };
        let Some(restored) = restored(&live.value(), &wanted) else { return Ok(()) };
        match registry.replace(&live, restored).await {
            // Another replica is starting too.
            Err(error) if error.is_conflict() => Ok(()),
            outcome => outcome.map(drop),
        }
    });
    futures::future::try_join_all(writes).await.map(drop)
}

fn objects() -> Vec<Value> {
    let roles = ROLES.iter().map(|(name, into, rows)| {
        let mut role = object("ClusterRole", name, *into);
        role.set(&["rules"], Vec::from_iter(rows.iter().map(rule)));
        role
    });
    let aggregates = AGGREGATES.iter().map(|(name, into)| {
        let mut role = object("ClusterRole", name, *into);
        role.set(&["aggregationRule", "clusterRoleSelectors"], json!([{"matchLabels": {aggregate_to(name): "true"}}]));
        role
    });
    let bindings = BINDINGS.iter().map(|(name, groups)| {
        let mut binding = object("ClusterRoleBinding", name, None);
        let subjects = groups.iter().map(|group| json!({"apiGroup": GROUP, "kind": "Group", "name": group}));
        binding.set(&["roleRef"], json!({"apiGroup": GROUP, "kind": "ClusterRole", "name": name}));
        binding.set(&["subjects"], Vec::from_iter(subjects));
        binding
    });
    roles.chain(aggregates).chain(bindings).chain([authentication_reader()]).collect()
}

/// Aggregated API servers bind this role, to learn which CAs vouch for the requests that they get.
fn authentication_reader() -> Value {
    let mut read = rule(&(READ, "", "configmaps"));
    read.set(&["resourceNames"], vec!["extension-apiserver-authentication"]);
    let mut role = object("Role", "extension-apiserver-authentication-reader", None);
    role.set(&["metadata", "namespace"], "kube-system");
    role.set(&["rules"], vec![read]);
    role
}

fn object(kind: &str, name: &str, aggregated_into: Option<&str>) -> Value {
    let mut object = json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": kind,
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"},
            "annotations": {AUTO_UPDATE: "true"},
        },
    });
    if let Some(role) = aggregated_into {
        object.set(&["metadata", "labels", &aggregate_to(role)], "true");
    }
    object
}

fn aggregate_to(role: &str) -> String {
    format!("{GROUP}/aggregate-to-{role}")
}

fn rule(&(verbs, group, targets): &Row) -> Value {
    let [verbs, targets] = [verbs, targets].map(|words| Vec::from_iter(words.split(' ')));
    match group {
        URLS => json!({"verbs": verbs, "nonResourceURLs": targets}),
        _ => json!({"verbs": verbs, "apiGroups": [group], "resources": targets}),
    }
}

/// `live` with whatever it lacks of `wanted`, or `None` if it lacks nothing or is to be left alone.
fn restored(live: &Value, wanted: &Value) -> Option<Value> {
    // Our subjects must not be added to a binding that someone has made anew, for another role.
    if live.annotation(AUTO_UPDATE) == Some("false") || live["roleRef"] != wanted["roleRef"] {
        return None;
    }
    let mut restored = live.clone();
    let labels = wanted.at(&["metadata", "labels"]).as_object().cloned().unwrap_or_default();
    restored.map_mut(&["metadata", "labels"]).extend(labels);
    for list in [&["rules"][..], &["subjects"], &["aggregationRule", "clusterRoleSelectors"]] {
        let held = live.items(list);
        let missing = Vec::from_iter(wanted.items(list).iter().filter(|item| !held.contains(item)).cloned());
        if !missing.is_empty() {
            restored.set(list, [held, &missing].concat());
        }
    }
    (restored != *live).then_some(restored)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_restores_what_was_removed_and_keeps_what_was_added() {
        let wanted = objects().into_iter().find(|object| object.name() == "system:basic-user").unwrap();
        assert_eq!(restored(&wanted, &wanted), None);

        let (mut live, added) = (wanted.clone(), rule(&("get", "", "pods")));
        live["rules"][0] = added.clone();
        let mended = restored(&live, &wanted).unwrap();
        assert_eq!(mended["rules"], json!([added, wanted["rules"][1], wanted["rules"][0]]));
        assert_eq!(restored(&mended, &wanted), None);

        live.set(&["metadata", "annotations", AUTO_UPDATE], "false");
        assert_eq!(restored(&live, &wanted), None);
    }
}
