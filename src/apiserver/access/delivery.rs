//! Keeps propagation from lending its rights to whoever writes a policy.
//!
//! The control plane reads templates and writes to members with full rights. So the author of a policy, a binding or a
//! Work must be able to read and to create, on the hub, everything that it can send. Whoever could not would only have
//! to aim it at a member that they control.

use std::collections::BTreeSet;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::policy::{EVERYTHING, SENDABLE};
use flotilla_api::karmada::variables;
use flotilla_api::resource::{Catalog, Origin, group_and_version};
use flotilla_api::well_known::{self, CLUSTER_POLICIES, POLICIES, PROPAGATE_SERVICES};
use flotilla_store::registry::Attempt;
use serde_json::Value;

use super::rbac::{self, Rbac};
use crate::action::{Action, ResourceTarget};

/// Allows sending objects without the right to read or write them.
const PROPAGATE: &str = "propagate";
const DEPENDENCIES: [&str; 4] = ["ConfigMap", "PersistentVolumeClaim", "Secret", "ServiceAccount"];
/// On a binding, these list objects that go wherever it does, whoever wrote them there.
const COMPANIONS: [&str; 2] = [well_known::DEPENDENCIES, well_known::ROLLOUT_DEPENDENCIES];

/// Objects that a policy, a binding or a Work can send.
struct Reach {
    objects: ResourceTarget,
    /// Whether the author also decides what they hold.
    rewrites: bool,
}

/// Limits a policy that selects everything to the kinds that its author could select one by one. Returns whether it
/// changed the policy.
pub fn confine(rbac: &Rbac, attempt: Attempt, policy: &mut Value) -> bool {
    let Attempt { registry, target, request, old, .. } = attempt;
    let is_untouched =
        |old: &Value| old["spec"] == policy["spec"] && old.annotation(SENDABLE) == policy.annotation(SENDABLE);
    if ![POLICIES, CLUSTER_POLICIES].contains(&target.resource.collection) || old.is_some_and(is_untouched) {
        return false;
    }
    let wide = policy.items(&["spec", "resourceSelectors"]).iter().filter(|selector| selector["kind"] == EVERYTHING);
    let home = Some(&*target.namespace).filter(|name| !name.is_empty());
    let namespaces = BTreeSet::from_iter(wide.map(|selector| home.unwrap_or(selector.text(&["namespace"]))));
    let may_send = |group: &str, plural: &str| {
        let allows = |action: &Action| rbac.allows(&request.user, action);
        let reach =
            |namespace: &&str| Reach { objects: ResourceTarget::new(group, plural).within(namespace), rewrites: false };
        namespaces.iter().map(reach).all(|reach| reach.needs(allows).iter().all(allows))
    };
    let sendable = (!may_send("*", "*")).then(|| {
        let catalog = registry.catalog();
        let kinds = catalog.all().iter().filter(|it| it.namespaced && it.origin != Origin::Karmada);
        let sendable = kinds.filter(|it| may_send(&it.group, &it.plural)).map(|it| it.collection.as_str());
        Vec::from_iter(BTreeSet::from_iter(sendable)).join(" ")
    });
    let is_changed = policy.annotation(SENDABLE) != sendable.as_deref();
    policy.set(&["metadata", "annotations", SENDABLE], sendable);
    is_changed
}

pub fn check(rbac: &Rbac, attempt: Attempt, new: &Value) -> Result<(), ApiError> {
    let sends_the_same = |old: &Value| {
        old["spec"] == new["spec"]
            && COMPANIONS
                .iter()
                .chain(&[PROPAGATE_SERVICES, variables::OPT_IN])
                .all(|key| old.annotation(key) == new.annotation(key))
    };
    if attempt.old.is_some_and(sends_the_same) {
        return Ok(());
    }
    let (user, target) = (&attempt.request.user, attempt.target);
    let (kind, spec) = (target.resource.kind.as_str(), &new["spec"]);
    let catalog = attempt.registry.catalog();
    let mut reaches = reaches(&catalog, kind, (&target.namespace, new.name()), spec);
    let stays_home = || {
        spec["resource"]["namespace"] == target.namespace
            && reaches.iter().all(|reach| reach.objects.namespace == target.namespace)
    };
    if kind == "ResourceBinding" && !stays_home() {
        return Err(ApiError::refused(
            &target.key(),
            "spec.resource must name an object in the binding's own namespace",
        ));
    }
    if rbac::is_master(user) {
        return Ok(());
    }
    let annotated = annotated(&catalog, kind, &target.namespace, new, &reaches);
    reaches.extend(annotated.into_iter().map(|objects| Reach { objects, rewrites: false }));
    let allows = |action: &Action| rbac.allows(user, action);
    let needs = reaches.into_iter().flat_map(|reach| reach.needs(allows)).chain(credentials(
        kind,
        attempt.old.map(|old| &old["spec"]),
        spec,
    ));
    match needs.into_iter().find(|action| !allows(action)) {
        Some(action) => {
            let why = format!("User {:?} cannot {action}, and so may not make the control plane do it", user.username);
            Err(ApiError::refused(&target.key(), why))
        }
        None => Ok(()),
    }
}

/// What the `spec` of an object of one of Karmada's kinds reaches. `home` is that object's namespace.
fn reaches(catalog: &Catalog, kind: &str, (home, name): (&str, &str), spec: &Value) -> Vec<Reach> {
    // A selector without a namespace means the policy's own, which for a cluster-wide policy is all of them.
    let selected = |selector: &Value| {
        let namespace = Some(selector.text(&["namespace"])).filter(|name| !name.is_empty()).unwrap_or(home);
        if selector["kind"] == EVERYTHING && kind.ends_with("PropagationPolicy") {
            // `confine` has left out what the author may not send. This keeps its namespace in the reckoning.
            return objects(catalog, "v1", "ConfigMap", namespace);
        }
        objects(catalog, selector.text(&["apiVersion"]), selector.text(&["kind"]), namespace)
            .named(selector.text(&["name"]))
    };
    let selectors = spec.items(&["resourceSelectors"]);
    let (mut reached, rewrites) = match kind {
        "PropagationPolicy" | "ClusterPropagationPolicy" => (Vec::from_iter(selectors.iter().map(selected)), false),
        "ResourceBinding" | "ClusterResourceBinding" => (vec![selected(&spec["resource"])], false),
        "OverridePolicy" | "ClusterOverridePolicy" if selectors.is_empty() => {
            (vec![ResourceTarget::new("*", "*").within(home)], true)
        }
        "OverridePolicy" | "ClusterOverridePolicy" => (Vec::from_iter(selectors.iter().map(selected)), true),
        "MultiClusterService" => (vec![objects(catalog, "v1", "Service", home).named(name)], false),
        "Work" => {
            let carried = spec.items(&["workload", "manifests"]).iter().map(|manifest| {
                let (api_version, kind) = (manifest.text(&["apiVersion"]), manifest.text(&["kind"]));
                let objects = objects(catalog, api_version, kind, manifest.namespace()).named(manifest.name());
                // A kind that only the member knows may be cluster-scoped there, whatever the manifest says.
                if objects.resource == "*" { objects.within("") } else { objects }
            });
            (carried.collect(), true)
        }
        _ => return Vec::new(),
    };
    if spec["propagateDeps"] == true {
        // Whoever edits a selected workload later decides which these are, so all of them count.
        let mut namespaces = Vec::from_iter(reached.iter().map(|objects| objects.namespace.clone()));
        namespaces.dedup();
        reached.extend(
            namespaces.iter().flat_map(|namespace| DEPENDENCIES.map(|kind| objects(catalog, "v1", kind, namespace))),
        );
    }
    // An import brings its derived Service.
    let imports = reached.iter().filter(|objects| !rewrites && objects.resource == "serviceimports");
    reached.extend(Vec::from_iter(imports.map(|import| objects(catalog, "v1", "Service", &import.namespace))));
    reached.into_iter().map(|objects| Reach { objects, rewrites }).collect()
}

/// What an object's annotations send, besides what its `spec` has `reached`.
fn annotated(catalog: &Catalog, kind: &str, home: &str, object: &Value, reached: &[Reach]) -> Vec<ResourceTarget> {
    let companion = |need: &Value| {
        let namespace = if home.is_empty() { need.text(&["namespace"]) } else { home };
        objects(catalog, need.text(&["apiVersion"]), need.text(&["kind"]), namespace).named(need.text(&["name"]))
    };
    let companions = |list: &str| match serde_json::from_str::<Vec<Value>>(list) {
        Ok(needs) if needs.iter().all(Value::is_object) => Vec::from_iter(needs.iter().map(companion)),
        // The binder may still make something of it.
        _ => vec![ResourceTarget::new("*", "*").within(home)],
    };
    match kind {
        "PropagationPolicy" | "ClusterPropagationPolicy" if object.annotation(PROPAGATE_SERVICES) == Some("true") => {
            reached.iter().map(|reach| objects(catalog, "v1", "Service", &reach.objects.namespace)).collect()
        }
        "ResourceBinding" | "ClusterResourceBinding" => {
            COMPANIONS.iter().filter_map(|key| object.annotation(key)).flat_map(companions).collect()
        }
        _ => Vec::new(),
    }
}

/// A kind that is not served yet could get any name, so it stands for every resource of its group.
fn objects(catalog: &Catalog, api_version: &str, kind: &str, namespace: &str) -> ResourceTarget {
    let (group, _) = group_and_version(api_version);
    match catalog.all().iter().find(|resource| resource.is(group, kind)) {
        Some(resource) if resource.namespaced => ResourceTarget::new(group, &resource.plural).within(namespace),
        Some(resource) => ResourceTarget::new(group, &resource.plural),
        None => ResourceTarget::new(group, "*").within(namespace),
    }
}

impl Reach {
    fn needs(self, allows: impl Fn(&Action) -> bool) -> Vec<Action> {
        let on = |verb| Action::on(verb, self.objects.clone());
        let mut needs = match (allows(&on(PROPAGATE)), self.rewrites) {
            (true, _) => Vec::new(),
            (false, false) => vec![on("get"), on("create")],
            (false, true) => vec![on("get"), on("create"), on("update")],
        };
        // A role that is written on its way to a member skips the hub's check against escalation.
        if self.rewrites && [rbac::GROUP, "*"].contains(&self.objects.group.as_str()) {
            let roles = ResourceTarget::new(rbac::GROUP, "clusterroles").within(&self.objects.namespace);
            needs.extend(["escalate", "bind"].map(|verb| Action::on(verb, roles.clone())));
        }
        needs
    }
}

/// The Secrets that a Cluster names are sent to its endpoint as tokens, which is as good as reading them.
fn credentials(kind: &str, old: Option<&Value>, spec: &Value) -> impl Iterator<Item = Action> {
    const REFERENCES: [&str; 2] = ["secretRef", "impersonatorSecretRef"];
    const ROUTE: [&str; 4] = ["syncMode", "apiEndpoint", "proxyURL", "insecureSkipTLSVerification"];
    let is_new = old.is_none_or(|old| REFERENCES.iter().chain(&ROUTE).any(|field| old[field] != spec[field]));
    let is_sent = kind == "Cluster" && is_new;
    REFERENCES.map(|field| &spec[field]).into_iter().filter(move |reference| is_sent && reference.is_object()).map(
        |reference| {
            let secret = ResourceTarget::new("", "secrets").within(reference.text(&["namespace"]));
            Action::on("get", secret.named(reference.text(&["name"])))
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::action::Target;

    #[test]
    fn an_author_needs_the_rights_over_all_that_an_object_reaches() {
        let select = |api_version, kind| json!({"resourceSelectors": [{"apiVersion": api_version, "kind": kind}]});
        let carry = |api_version, kind| {
            let manifest =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "b", "name": "x"}});
            json!({"workload": {"manifests": [manifest]}})
        };
        let with_dependencies =
            json!({"propagateDeps": true, "resource": {"apiVersion": "v1", "kind": "Pod", "name": "x"}});
        let cases = [
            ("PropagationPolicy", "a", select("v1", "Secret"), "get create: secrets/a/"),
            ("PropagationPolicy", "a", select("v1", "Namespace"), "get create: namespaces//"),
            ("PropagationPolicy", "a", select("example.com/v1", "Widget"), "get create: */a/"),
            ("ClusterPropagationPolicy", "", select("apps/v2", "Deployment"), "get create: deployments//"),
            ("OverridePolicy", "a", select("v1", "Pod"), "get create update: pods/a/"),
            ("OverridePolicy", "a", json!({}), "get create update: */a/ escalate bind: clusterroles/a/"),
            ("Work", "karmada-es-m", carry("v1", "Pod"), "get create update: pods/b/x"),
            ("Work", "karmada-es-m", carry("example.com/v1", "Widget"), "get create update: *//x"),
            (
                "Work",
                "karmada-es-m",
                carry("rbac.authorization.k8s.io/v1", "ClusterRole"),
                "get create update: clusterroles//x escalate bind: clusterroles//",
            ),
            (
                "ResourceBinding",
                "a",
                with_dependencies,
                "get create: pods/a/x get create: configmaps/a/ get create: persistentvolumeclaims/a/ \
                 get create: secrets/a/ get create: serviceaccounts/a/",
            ),
            ("MultiClusterService", "a", json!({}), "get create: services/a/x"),
            ("Cluster", "", json!({"secretRef": {"namespace": "b", "name": "x"}}), "get: secrets/b/x"),
        ];
        let catalog = Catalog::built_in();
        for (kind, home, spec, expected) in cases {
            let needs =
                reaches(&catalog, kind, (home, "x"), &spec).into_iter().flat_map(|reach| reach.needs(|_| false));
            let needs = Vec::from_iter(needs.chain(credentials(kind, None, &spec)));
            let described = needs.chunk_by(|a, b| a.target == b.target).map(|actions| {
                let Target::Resource(it) = &actions[0].target else { panic!("{kind} needs a path") };
                let verbs = Vec::from_iter(actions.iter().map(|action| &*action.verb)).join(" ");
                format!("{verbs}: {}/{}/{}", it.resource, it.namespace, it.name)
            });
            assert_eq!(Vec::from_iter(described).join(" "), expected, "{kind} {spec}");
        }
    }
}
