//! The ties of one Work to others. A user wants a key, what it uses offers the same, and either may add a selector.

use std::collections::BTreeSet;

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::CARRIES_LABEL;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::KEPT;
use flotilla_api::karmada::service::{BACKS_LABEL, GROUP as MULTI_CLUSTER};
use flotilla_api::karmada::work::{ENDED, NEEDED_BEFORE, NEEDS, NEEDS_SELECTED, Vitals, Work};
use flotilla_api::references::{self, ACCOUNT, Names, SECRET};
use flotilla_api::resource::group_and_version;
use flotilla_api::selector::{LabelSelector, is_dns_subdomain};
use flotilla_api::well_known::PROTECTED_LABEL;
use serde::Deserialize;
use serde_json::Value;

use crate::Role;

const RBAC: &str = "rbac.authorization.k8s.io";
/// Of a custom object's strings, so many are taken for names.
const MOST_MENTIONS: usize = 200;

/// From the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    /// The user names it.
    Names,
    /// It gives the user's account a right.
    Grants,
    /// It leads to the user, acts on it, or came with it.
    Reaches,
}

#[derive(Clone, Debug)]
pub(super) struct Link {
    pub key: String,
    pub tie: Tie,
    /// In a want, on the other's own labels. In an offer, on those of the other's pods.
    selector: Option<LabelSelector>,
}

impl Link {
    /// Whether it ties all that want it to all that offer it, so that a search need follow it only once.
    pub fn is_shared(&self) -> bool {
        self.key.starts_with("policy ")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(super) title: String,
    pub(super) role: Role,
    pub(super) wants: Vec<Link>,
    pub(super) offers: Vec<Link>,
    pub(super) is_reported: bool,
    /// Whether its copy may run something other than its template's latest.
    pub(super) is_behind: bool,
    pub(super) is_protected: bool,
    pub(super) is_container: bool,
    labels: Value,
    pub(super) pod_labels: Value,
}

impl Profile {
    pub fn of(work: &Work, vitals: impl FnOnce(&Value, &Value) -> Vitals) -> Self {
        let (first, meta) = (work.manifest(), &work.metadata);
        let reported = work.status.manifest_statuses.first();
        let mut profile = Self {
            title: Identity::of_manifest(first).to_string(),
            role: Role::of(work),
            is_reported: reported.is_some(),
            is_behind: !work.is_applied()
                || meta.labels.contains_key(KEPT)
                || meta.annotations.contains_key(NEEDED_BEFORE),
            is_protected: first.label(PROTECTED_LABEL) == Some("Always"),
            is_container: Identity::of_manifest(first).is_container(),
            labels: first["metadata"]["labels"].clone(),
            ..Self::default()
        };
        for manifest in &work.spec.workload.manifests {
            profile.read(manifest);
        }
        profile.read_marks(work);
        let status = reported.and_then(|reported| reported.status.as_ref());
        let has_ended = condition::holds(&work.status.conditions, ENDED);
        // An automatic import and its slices stay for as long as their namespace and their CRD do, so those cannot wait.
        let only_follows = meta.labels.contains_key(CARRIES_LABEL);
        if has_ended || only_follows || status.is_some_and(|status| vitals(first, status).is_finished) {
            profile.wants.clear();
        }
        profile
    }

    /// The names of the Works that a manifest's pods cannot start without.
    pub fn named_in(manifest: &Value) -> BTreeSet<String> {
        let pod = references::pod_template(manifest).map_or(&Value::Null, |pod| &pod["spec"]);
        let named = references::named(manifest, pod).into_iter();
        let group = |kind| group_and_version(references::api_version(kind)).0;
        named.map(|(kind, name)| object(group(kind), kind, manifest.namespace(), name)).collect()
    }

    pub(super) fn meets(&self, want: &Link, used: &Self) -> bool {
        let selects = |link: &Link, labels: &Value| link.selector.as_ref().is_none_or(|it| it.matches(labels));
        selects(want, &used.labels)
            && used.offers.iter().any(|offer| offer.key == want.key && selects(offer, &self.pod_labels))
    }

    fn read(&mut self, manifest: &Value) {
        let identity = Identity::of_manifest(manifest);
        let Identity { group, kind, namespace, name } = identity;
        self.offer(identity.work_name(), Tie::Names);
        self.offer(identity.nameless().work_name(), Tie::Names);
        self.want(beside(identity.work_name()), Tie::Names);
        // With no name, it would stand for every namespace.
        if !namespace.is_empty() {
            self.want(object("", "Namespace", "", namespace), Tie::Names);
        }
        self.want(format!("kind {group}/{kind}"), Tie::Names);
        for used in Self::named_in(manifest) {
            self.want(used, Tie::Names);
        }
        if let Some(pod) = references::pod_template(manifest) {
            self.read_pod(manifest, pod);
        }
        // What a custom kind's fields mean is unknown, so any of its strings may be a name.
        if self.role == Role::Support {
            self.offer(format!("name {namespace}/{name}"), Tie::Names);
        } else if group.contains('.') {
            let mut mentions = BTreeSet::from([name]);
            strings(&manifest["spec"], &mut mentions);
            for mention in mentions {
                self.want(format!("name {namespace}/{mention}"), Tie::Names);
                if self.role == Role::Custom {
                    self.offer(format!("mentions {namespace}/{mention}"), Tie::Reaches);
                }
            }
        }
        if self.role == Role::Pods || (group, kind) == ("", "Service") {
            self.want(format!("mentions {namespace}/{name}"), Tie::Reaches);
        }
        self.read_kind(identity, manifest);
    }

    fn read_pod(&mut self, manifest: &Value, pod: &Value) {
        let namespace = manifest.namespace();
        self.pod_labels = pod["metadata"]["labels"].clone();
        self.want(format!("pods {namespace}"), Tie::Reaches);
        for (key, value) in pod["metadata"]["labels"].as_object().into_iter().flatten() {
            self.want(format!("pods {namespace} {key}={}", value.as_str().unwrap_or_default()), Tie::Reaches);
        }
        // Roles are bound to the default account too, which has no Work.
        let account = pod["spec"]["serviceAccountName"].as_str().unwrap_or("default");
        self.want(object("", ACCOUNT, namespace, account), Tie::Names);
        self.want(beside(object("", ACCOUNT, namespace, account)), Tie::Names);
        for (_, name) in references::named(manifest, &pod["spec"]) {
            self.want(format!("mentions {namespace}/{name}"), Tie::Reaches);
        }
        self.want_each(pod, ("scheduling.k8s.io", "PriorityClass", ""), &["spec", "priorityClassName"]);
        self.want_each(pod, ("node.k8s.io", "RuntimeClass", ""), &["spec", "runtimeClassName"]);
        let class = ["spec", "volumeClaimTemplates", "*", "spec", "storageClassName"];
        self.want_each(manifest, ("storage.k8s.io", "StorageClass", ""), &class);
    }

    fn read_kind(&mut self, Identity { group, kind, namespace, name }: Identity, manifest: &Value) {
        let spec = &manifest["spec"];
        let service = |name: &str| beside(object("", "Service", namespace, name));
        match (group, kind) {
            ("", "Service") if spec["selector"].as_object().is_some_and(|selector| !selector.is_empty()) => {
                let match_labels = Deserialize::deserialize(&spec["selector"]).unwrap_or_default();
                self.select_pods(namespace, LabelSelector { match_labels, ..LabelSelector::default() });
            }
            ("policy", "PodDisruptionBudget") if !spec["selector"].is_null() => {
                self.select_pods(namespace, Deserialize::deserialize(&spec["selector"]).unwrap_or_default());
            }
            ("networking.k8s.io", "NetworkPolicy") => {
                self.select_pods(namespace, Deserialize::deserialize(&spec["podSelector"]).unwrap_or_default());
            }
            ("autoscaling", "HorizontalPodAutoscaler") => {
                let target = |field| spec.text(&["scaleTargetRef", field]);
                let scaled =
                    object(group_and_version(target("apiVersion")).0, target("kind"), namespace, target("name"));
                self.offer(beside(scaled), Tie::Reaches);
            }
            ("", "Endpoints") | (MULTI_CLUSTER, "ServiceExport") => self.offer(service(name), Tie::Reaches),
            ("discovery.k8s.io", "EndpointSlice") => {
                self.offer(service(manifest.label(BACKS_LABEL).unwrap_or_default()), Tie::Reaches);
            }
            ("networking.k8s.io", "Ingress") => {
                let mut backends = Names::new();
                references::collect(spec, "", &["defaultBackend", "service", "name"], &mut backends);
                let path = ["rules", "*", "http", "paths", "*", "backend", "service", "name"];
                references::collect(spec, "", &path, &mut backends);
                for (_, name) in backends {
                    self.offer(service(name), Tie::Reaches);
                }
                self.want_each(spec, (group, "IngressClass", ""), &["ingressClassName"]);
            }
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
                for subject in manifest.items(&["subjects"]).iter().filter(|subject| subject["kind"] == ACCOUNT) {
                    let home = subject["namespace"].as_str().unwrap_or(namespace);
                    self.offer(beside(object("", ACCOUNT, home, subject.text(&["name"]))), Tie::Grants);
                }
                let role = manifest.text(&["roleRef", "kind"]);
                let home = if role == "Role" { namespace } else { "" };
                self.want_each(manifest, (RBAC, role, home), &["roleRef", "name"]);
            }
            ("", "ServiceAccount") => {
                self.want_each(manifest, ("", SECRET, namespace), &["imagePullSecrets", "*", "name"]);
                self.want_each(manifest, ("", SECRET, namespace), &["secrets", "*", "name"]);
            }
            ("", "PersistentVolumeClaim") => {
                self.want_each(spec, ("", "PersistentVolume", ""), &["volumeName"]);
                self.want_each(spec, ("storage.k8s.io", "StorageClass", ""), &["storageClassName"]);
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                self.offer(format!("kind {}/{}", spec.text(&["group"]), spec.text(&["names", "kind"])), Tie::Names);
            }
            _ => {}
        }
    }

    /// What the hub has noted: the dependencies, and the policy. What one policy sends is one application.
    fn read_marks(&mut self, work: &Work) {
        let mark = |key: &str| work.metadata.annotations.get(key).map_or("", String::as_str);
        for name in [NEEDS, NEEDED_BEFORE].into_iter().flat_map(|key| mark(key).split_terminator(',')) {
            self.want(name.into(), Tie::Names);
        }
        let selected: Vec<(String, LabelSelector)> = serde_json::from_str(mark(NEEDS_SELECTED)).unwrap_or_default();
        self.wants.extend(selected.into_iter().map(|(key, it)| Link { key, tie: Tie::Names, selector: Some(it) }));

        let namespace = work.manifest().namespace();
        let policies = work.metadata.labels.iter().filter(|(key, _)| key.ends_with("policy.karmada.io/permanent-id"));
        for (_, policy) in policies {
            if self.role != Role::Pods {
                self.offer(format!("policy {policy} {namespace}"), Tie::Reaches);
            }
            if self.role != Role::Support {
                self.want(format!("policy {policy} {namespace}"), Tie::Reaches);
                self.want(format!("policy {policy} "), Tie::Reaches);
            }
        }
    }

    fn select_pods(&mut self, namespace: &str, selector: LabelSelector) {
        let key = pods_key(namespace, &selector);
        self.offers.push(Link { key, tie: Tie::Reaches, selector: Some(selector) });
    }

    fn want_each(&mut self, within: &Value, (group, kind, namespace): (&str, &str, &str), path: &[&str]) {
        let mut names = Names::new();
        references::collect(within, "", path, &mut names);
        for (_, name) in names {
            self.want(object(group, kind, namespace, name), Tie::Names);
        }
    }

    fn want(&mut self, key: String, tie: Tie) {
        self.wants.push(Link { key, tie, selector: None });
    }

    fn offer(&mut self, key: String, tie: Tie) {
        self.offers.push(Link { key, tie, selector: None });
    }
}

fn object(group: &str, kind: &str, namespace: &str, name: &str) -> String {
    Identity { group, kind, namespace, name }.work_name()
}

/// A key that every pod which the selector matches wants.
pub(super) fn pods_key(namespace: &str, selector: &LabelSelector) -> String {
    match selector.match_labels.first_key_value() {
        Some((key, value)) => format!("pods {namespace} {key}={value}"),
        None => format!("pods {namespace}"),
    }
}

/// The key of whatever names an object in order to serve it.
fn beside(object: String) -> String {
    format!("beside {object}")
}

fn strings<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
    match value {
        Value::String(text) if found.len() < MOST_MENTIONS && is_dns_subdomain(text) => drop(found.insert(text)),
        Value::Array(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| strings(field, found)),
        _ => {}
    }
}
