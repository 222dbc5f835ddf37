//! What may travel to members at all, however wide a policy is.

use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{CONFIG_MAPS, EVENTS, LEASES, NAMESPACES, SYSTEM_LABEL, is_control_plane_namespace};
use regex::Regex;
use serde_json::Value;

/// On a Namespace, `true` leaves it to policies instead of sending it to every member.
const SKIP_AUTO_PROPAGATION: &str = "namespace.karmada.io/skip-auto-propagation";

#[derive(Clone, Debug)]
pub struct Scope {
    skipped: Vec<Regex>,
}

impl Default for Scope {
    fn default() -> Self {
        Self::skipping(&[Self::DEFAULT_SKIPPED.into()]).expect("the default is a valid pattern")
    }
}

impl Scope {
    pub const DEFAULT_SKIPPED: &str = "kube-.*";

    /// Each pattern must match a whole namespace name.
    pub fn skipping(patterns: &[String]) -> Result<Self, regex::Error> {
        let whole = |pattern| Regex::new(&format!("^(?:{pattern})$"));
        Ok(Self {
            skipped: patterns.iter().filter(|pattern| !pattern.is_empty()).map(whole).collect::<Result<_, _>>()?,
        })
    }

    /// Whether a policy may claim an object, or a workload bring it along.
    pub fn admits(&self, object: &Object) -> bool {
        let ObjectKey { collection, namespace, name } = &object.key;
        if is_system(object) || is_helms_record(object) {
            return false;
        }
        if *collection == NAMESPACES {
            return self.may_travel(name) && opts_out(object);
        }
        // Every cluster makes these for itself.
        let plumbing = match collection.as_str() {
            "services" | "endpoints" | "endpointslices.discovery.k8s.io" => {
                (&**namespace, &**name) == ("default", "kubernetes")
            }
            _ if *collection == CONFIG_MAPS => {
                matches!(&**name, "kube-root-ca.crt" | "extension-apiserver-authentication")
            }
            _ => object.meta.labels.value_of("kubernetes.io/bootstrapping") == Some("rbac-defaults"),
        };
        !plumbing && is_template(&object.key) && !self.skips(namespace)
    }

    /// Whether a Namespace goes to every member without a policy.
    pub fn follows_everywhere(&self, namespace: &Object) -> bool {
        self.may_travel(&namespace.key.name) && !opts_out(namespace) && !is_system(namespace)
    }

    /// Whether the members' Services in a namespace may be exported.
    pub fn exports_from(&self, namespace: &str) -> bool {
        !self.skips(namespace)
    }

    fn may_travel(&self, namespace: &str) -> bool {
        namespace != "default" && !self.skips(namespace)
    }

    fn skips(&self, namespace: &str) -> bool {
        !namespace.is_empty()
            && (is_control_plane_namespace(namespace) || self.skipped.iter().any(|pattern| pattern.is_match(namespace)))
    }
}

/// Whether objects of this kind can be templates: all but Karmada's own kinds, events and leases.
pub fn is_template(key: &ObjectKey) -> bool {
    const OWN_GROUPS: [&str; 9] =
        ["apps", "autoscaling", "cluster", "config", "networking", "policy", "remedy", "search", "work"];
    let group = key.collection.as_str().strip_suffix(".karmada.io").and_then(|rest| rest.split_once('.'));
    !group.is_some_and(|(_, group)| OWN_GROUPS.contains(&group))
        && ![EVENTS, LEASES, flotilla_api::well_known::TENANTS].contains(&key.collection)
}

/// Whether a template is of no use until it travels. The rest has work to do on the hub, and travels only if a selector
/// names its kind.
pub fn is_for_members(resource: &Resource, template: &Value) -> bool {
    const HUB_GROUPS: [&str; 6] = [
        "admissionregistration.k8s.io",
        "apiextensions.k8s.io",
        "apiregistration.k8s.io",
        "certificates.k8s.io",
        "flowcontrol.apiserver.k8s.io",
        "multicluster.x-k8s.io",
    ];
    const OWN_CLASS: &str = "flotilla";
    let is_the_hubs = match (&*resource.group, &*resource.kind) {
        ("", "Namespace") | ("rbac.authorization.k8s.io", "ClusterRole" | "ClusterRoleBinding") => true,
        ("rbac.authorization.k8s.io", "RoleBinding") => {
            template.items(&["subjects"]).iter().any(|subject| subject["kind"] != "ServiceAccount")
        }
        ("", "Secret") => template["type"] == "kubernetes.io/service-account-token",
        ("networking.k8s.io", "Ingress") => {
            let by_annotation = template.annotation("kubernetes.io/ingress.class");
            template["spec"]["ingressClassName"].as_str().or(by_annotation) == Some(OWN_CLASS)
        }
        ("networking.k8s.io", "IngressClass") => template.name() == OWN_CLASS,
        (group, _) => HUB_GROUPS.contains(&group),
    };
    // What a controller has made on the hub, its twin makes in each member.
    // No CronJob runs there, so its Job is from `kubectl create job --from`.
    let is_its_maker = |owner: &Value| owner["controller"] == true && owner["kind"] != "CronJob";
    !is_the_hubs && !template.items(&["metadata", "ownerReferences"]).iter().any(is_its_maker)
}

/// A member's token may have been put in a namespace of the user's choice, but it always has this label.
fn is_system(object: &Object) -> bool {
    object.meta.labels.value_of(SYSTEM_LABEL) == Some("true")
}

/// A release's history, with all its values. In a member, helm would take it for a release of that cluster.
fn is_helms_record(object: &Object) -> bool {
    object.key.name.starts_with("sh.helm.release.v1.") && object.meta.labels.value_of("owner") == Some("helm")
}

fn opts_out(namespace: &Object) -> bool {
    namespace.meta.labels.value_of(SKIP_AUTO_PROPAGATION).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

#[cfg(test)]
mod tests {
    use flotilla_api::key::{Collection, Revision};

    use super::*;

    fn object(collection: &str, namespace: &str, name: &str) -> Object {
        Object::new(Collection::new(collection).key(namespace, name), Revision(1), br#"{"metadata":{}}"#).unwrap()
    }

    #[test]
    fn the_widest_policy_reaches_no_credentials_and_no_plumbing() {
        let (usual, custom) = (Scope::default(), Scope::skipping(&["team-a|private-.*".into()]).unwrap());
        for (collection, namespace, name, by_default, when_replaced) in [
            ("secrets", "shop", "key", true, true),
            ("secrets", "kube-system", "key", false, true),
            ("secrets", "my-kube-system", "key", true, true),
            ("secrets", "team-a", "key", true, false),
            ("secrets", "team-ab", "key", true, true),
            ("secrets", "karmada-cluster", "member", false, false),
            ("secrets", "karmada-system", "key", false, false),
            ("secrets", "karmada-es-one", "key", false, false),
            ("services", "default", "kubernetes", false, false),
            ("services", "shop", "kubernetes", true, true),
            ("configmaps", "shop", "kube-root-ca.crt", false, false),
            ("propagationpolicies.policy.karmada.io", "shop", "p", false, false),
            ("workloads.workload.example.karmada.io", "shop", "w", true, true),
            ("namespaces", "", "shop", false, false),
            ("storageclasses.storage.k8s.io", "", "fast", true, true),
        ] {
            let object = object(collection, namespace, name);
            assert_eq!((usual.admits(&object), custom.admits(&object)), (by_default, when_replaced), "{object:?}");
        }
    }

    #[test]
    fn only_users_namespaces_follow_everywhere() {
        let follows = |name| Scope::default().follows_everywhere(&object("namespaces", "", name));
        assert!(follows("shop"));
        assert!(!["default", "kube-public", "karmada-cluster", "karmada-es-one"].into_iter().any(follows));
    }
}
