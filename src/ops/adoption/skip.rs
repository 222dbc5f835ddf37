//! Which of a member's objects stay its own. Pure.
//!
//! The hub mends every change to a copy, so it must not adopt what something in the cluster keeps writing.

use flotilla_api::json::Json;
use flotilla_api::resource::group_and_version;
use serde_json::Value;

/// As their charts label them.
const INGRESS_CONTROLLERS: [&str; 8] = [
    "ingress-nginx",
    "nginx-ingress",
    "nginx-ingress-controller",
    "traefik",
    "haproxy-ingress",
    "kubernetes-ingress",
    "contour",
    "aws-load-balancer-controller",
];
const ROOT_CAS: [&str; 3] = ["kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"];
const CONTROLLER: &str = "a controller made it";
const PLUMBING: &str = "each cluster makes its own";

/// Why an object cannot be adopted even when it is asked for by name.
pub fn always(object: &Value) -> Option<&'static str> {
    let has_annotation = |key| object.annotation(key).is_some();
    Some(match kind(object) {
        _ if !object.at(&["metadata", "deletionTimestamp"]).is_null() => "it is being deleted",
        _ if !object.items(&["metadata", "ownerReferences"]).is_empty() => CONTROLLER,
        _ if has_annotation("control-plane.alpha.kubernetes.io/leader") => "it is a lock",
        ("", "ConfigMap") if ROOT_CAS.contains(&object.name()) => PLUMBING,
        ("", "Service") if (object.namespace(), object.name()) == ("default", "kubernetes") => PLUMBING,
        ("", "Secret") if has_annotation("kubernetes.io/service-account.name") => "it is a token of this cluster",
        ("", "Secret") if has_annotation("cert-manager.io/certificate-name") => "cert-manager renews it",
        _ => return None,
    })
}

/// Why an object is no part of moving its namespace, which holds `all`.
pub fn in_bulk(object: &Value, all: &[Value]) -> Option<&'static str> {
    let of_kind = |wanted| all.iter().filter(move |other| kind(other) == wanted);
    let has_selector = |service: &Value| service.name() == object.name() && !service["spec"]["selector"].is_null();
    let app = object.label("app.kubernetes.io/name").unwrap_or_default();
    always(object).or_else(|| {
        Some(match kind(object) {
            _ if INGRESS_CONTROLLERS.contains(&app) => "it belongs to an ingress controller",
            _ if object.label("addonmanager.kubernetes.io/mode").is_some() => "it is an add-on of the cluster",
            ("", "Pod") => "a pod is tied to its node",
            ("batch", "Job") => "a Job runs once",
            ("", "Secret") if object["type"] == "helm.sh/release.v1" => "it is Helm's record of a release",
            ("", "ServiceAccount") if is_untouched_default(object) => PLUMBING,
            ("", "Endpoints") if of_kind(("", "Service")).any(has_selector) => CONTROLLER,
            ("discovery.k8s.io", "EndpointSlice") if is_kept_by_a_controller(object) => CONTROLLER,
            ("", "PersistentVolumeClaim") if of_kind(("apps", "StatefulSet")).any(|set| makes(set, object)) => {
                "its StatefulSet makes it"
            }
            _ => return None,
        })
    })
}

pub fn kind(object: &Value) -> (&str, &str) {
    (group_and_version(object.text(&["apiVersion"])).0, object.text(&["kind"]))
}

/// What tells an object from the others of its namespace.
pub fn identity(object: &Value) -> ((&str, &str), &str) {
    (kind(object), object.name())
}

fn is_untouched_default(account: &Value) -> bool {
    let mut settings = ["/imagePullSecrets", "/automountServiceAccountToken", "/metadata/annotations"].into_iter();
    account.name() == "default" && settings.all(|place| account.pointer(place).is_none())
}

fn is_kept_by_a_controller(slice: &Value) -> bool {
    slice.label("endpointslice.kubernetes.io/managed-by").is_some_and(|manager| manager.contains("controller"))
}

/// A set names its claims `TEMPLATE-SET-ORDINAL`, and by default does not own them.
fn makes(set: &Value, claim: &Value) -> bool {
    set.items(&["spec", "volumeClaimTemplates"]).iter().any(|template| {
        let ordinal = claim.name().strip_prefix(&format!("{}-{}-", template.name(), set.name()));
        ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_people_deployed_moves_and_what_controllers_keep_does_not() {
        let object = |api_version: &str, kind: &str, name: &str, mut fields: Value| {
            json_patch::merge(
                &mut fields,
                &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
            );
            fields
        };
        let all = [
            object(
                "apps/v1",
                "StatefulSet",
                "db",
                json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}}),
            ),
            object("v1", "Service", "web", json!({"spec": {"selector": {"app": "web"}}})),
            object("v1", "Service", "legacy", json!({"spec": {}})),
        ];
        let renewed = json!({"metadata": {"annotations": {"cert-manager.io/certificate-name": "web"}}});
        let nginx = json!({"metadata": {"labels": {"app.kubernetes.io/name": "ingress-nginx"}}});
        for (api_version, kind, name, fields, moves) in [
            ("v1", "PersistentVolumeClaim", "data-db-0", json!({}), false),
            ("v1", "PersistentVolumeClaim", "data-db-backup", json!({}), true),
            ("v1", "Endpoints", "web", json!({}), false),
            ("v1", "Endpoints", "legacy", json!({}), true),
            ("v1", "ServiceAccount", "default", json!({}), false),
            ("v1", "ServiceAccount", "default", json!({"imagePullSecrets": [{"name": "hub"}]}), true),
            ("v1", "Secret", "tls", renewed, false),
            ("v1", "Secret", "tls", json!({"type": "kubernetes.io/tls"}), true),
            ("apps/v1", "Deployment", "controller", nginx, false),
            ("batch/v1", "Job", "once", json!({}), false),
            ("batch.volcano.sh/v1alpha1", "Job", "other", json!({}), true),
        ] {
            assert_eq!(in_bulk(&object(api_version, kind, name, fields), &all).is_none(), moves, "{kind} {name}");
        }
    }
}
