//! What a Karmada holds that people put there, and what it has made of that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, ensure};
use flotilla_agent::{Api, Apis};
use flotilla_api::json::Json;
use flotilla_api::resource::group_and_version;
use flotilla_api::well_known::SYSTEM_LABEL;
use flotilla_client::{Client, collection_path};
use serde_json::Value;

use crate::adoption::lists::list;
use crate::adoption::{RECORDS, skip};
use crate::text::{counted, table};

const WORK_GROUP: &str = "work.karmada.io";
/// An API server keeps these for itself, or they are not objects at all.
const OWN_GROUPS: [&str; 8] = [
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "certificates.k8s.io",
    "cluster.karmada.io",
    "custom.metrics.k8s.io",
    "external.metrics.k8s.io",
    "metrics.k8s.io",
];
const OWN_KINDS: [(&str, &str); 7] = [
    ("", "Binding"),
    ("", "ComponentStatus"),
    ("", "Node"),
    ("apps.karmada.io", "WorkloadRebalancer"),
    ("networking.k8s.io", "IPAddress"),
    ("networking.k8s.io", "ServiceCIDR"),
    (WORK_GROUP, "Work"),
];
/// The hub serves these groups itself, whatever Karmada has a definition of.
const BUILT_IN_GROUPS: [&str; 2] = [".karmada.io", "multicluster.x-k8s.io"];

pub struct Inventory {
    clusters: usize,
    pub(super) objects: Vec<(Api, Value)>,
    pub(super) bindings: Vec<Value>,
    /// The templates that the user leaves out.
    pub(super) excluded: BTreeSet<Name>,
    /// What is not copied as it is.
    changes: Vec<String>,
}

/// Group, kind, namespace and name.
pub(super) type Name = [String; 4];

pub(super) fn name_of(object: &Value) -> Name {
    let (group, kind) = skip::kind(object);
    [group, kind, object.namespace(), object.name()].map(Into::into)
}

pub(super) fn title([_, kind, namespace, name]: &Name) -> String {
    crate::text::title(kind, namespace, name)
}

impl Inventory {
    pub(super) async fn read(karmada: &Client, hub: &Client, clusters: usize, exclude: &[String]) -> Result<Self> {
        let theirs =
            Apis::default().refreshed(karmada).await.context("cannot read Karmada's kinds")?.unwrap_or_default();
        let ours = Apis::default().refreshed(hub).await?.unwrap_or_default();
        let served = [&ours.enablements()[..], &theirs.enablements()].concat();
        let kinds = served.iter().flat_map(|api| api.resources.iter().map(|one| (&*api.group_version, &*one.kind)));
        let (mut seen, mut all) = (BTreeSet::from_iter(RECORDS.into_iter().chain(OWN_KINDS)), Vec::new());
        for (api_version, kind) in kinds {
            let group = group_and_version(api_version).0;
            let api = theirs.find(api_version, kind).filter(|_| !OWN_GROUPS.contains(&group));
            let Some(api) = api.filter(|_| seen.insert((group, kind))) else { continue };
            match list(karmada, &collection_path(api_version, &api.plural, ""), api_version, kind).await {
                Err(error) if matches!(error.code, 404 | 405) => {}
                listed => {
                    let listed = listed.with_context(|| format!("cannot list Karmada's {}", api.plural))?;
                    all.extend(listed.into_iter().map(|object| (api.clone(), object)));
                }
            }
        }
        let (bindings, mut objects): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(_, it)| skip::kind(it).0 == WORK_GROUP);
        let bindings = Vec::from_iter(bindings.into_iter().map(|(_, binding)| binding));
        let placed = BTreeSet::from_iter(bindings.iter().map(template_of));
        objects.retain(|(_, object)| is_a_users(object, placed.contains(&name_of(object))));

        let mut excluded = BTreeSet::new();
        for text in exclude {
            let gone = Vec::from_iter(objects.extract_if(.., |(api, object)| is_meant(text, api, object)));
            ensure!(!gone.is_empty(), "--exclude {text} matches nothing in Karmada");
            excluded.extend(gone.iter().map(|(_, object)| name_of(object)));
        }
        let defines = |crd: &Value, api: &Api| {
            crd["spec"]["group"] == group_and_version(&api.api_version).0 && crd["spec"]["names"]["kind"] == api.kind
        };
        let definitions = Vec::from_iter(objects.iter().filter(|(api, _)| api.kind == "CustomResourceDefinition"));
        let unserved = objects.iter().map(|(api, _)| api).filter(|api| {
            ours.find(&api.api_version, &api.kind).is_none() && !definitions.iter().any(|(_, crd)| defines(crd, api))
        });
        let unserved = Vec::from_iter(BTreeSet::from_iter(unserved.map(|api| &*api.plural))).join(",");
        ensure!(
            unserved.is_empty(),
            "Karmada has {unserved}, which the hub does not serve: `--exclude {unserved}` goes without"
        );
        let changes = super::bounds::widen(objects.iter_mut().map(|(_, object)| object).collect(), &bindings);
        Ok(Self { clusters, objects, bindings, excluded, changes })
    }
}

pub(super) fn template_of(binding: &Value) -> Name {
    let field = |name| binding.text(&["spec", "resource", name]);
    [group_and_version(field("apiVersion")).0, field("kind"), field("namespace"), field("name")].map(Into::into)
}

/// `text` is `KIND` or `KIND/NAME`, with a kind's name or its plural.
fn is_meant(text: &str, api: &Api, object: &Value) -> bool {
    let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
    (kind.eq_ignore_ascii_case(&api.kind) || kind == api.plural) && name.is_none_or(|name| name == object.name())
}

/// Whether a person has put it there, and no part of Karmada or of its API server.
fn is_a_users(object: &Value, is_placed: bool) -> bool {
    let (kind, name) = (skip::kind(object), object.name());
    let home = if kind == ("", "Namespace") { name } else { object.namespace() };
    let is_reserved = home.starts_with("kube-")
        || home.starts_with("karmada-es-")
        || ["karmada-system", "karmada-cluster"].contains(&home);
    let is_built_in = object.label(SYSTEM_LABEL).is_some()
        || object.label("kubernetes.io/bootstrapping").is_some()
        || object.annotation("apf.kubernetes.io/autoupdate-spec").is_some()
        || object.label("endpointslice.kubernetes.io/managed-by").is_some()
        || home.is_empty() && (name.starts_with("system:") || name.starts_with("system-"));
    let is_karmadas = match kind {
        ("apiextensions.k8s.io", _) => BUILT_IN_GROUPS.iter().any(|group| name.ends_with(group)),
        ("admissionregistration.k8s.io", _) => {
            object.items(&["webhooks"]).iter().any(|hook| hook.text(&["name"]).ends_with(".karmada.io"))
        }
        ("", "Service") => name.starts_with("derived-"),
        ("", "Endpoints") => true,
        ("", "ServiceAccount") => name == "default",
        _ => false,
    };
    let is_ending = !object["metadata"]["deletionTimestamp"].is_null();
    let is_derived = is_reserved || is_built_in || is_karmadas || skip::always(object).is_some();
    !is_ending && (is_placed || !is_derived)
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        for (api, _) in &self.objects {
            *counts.entry(&api.kind).or_default() += 1;
        }
        let rows = counts.into_iter().map(|(kind, count)| [kind.clone(), count.to_string()]);
        write!(
            f,
            "Karmada has {}, and these to move:\n{}",
            counted(self.clusters, "cluster", "clusters"),
            table(["KIND", "COUNT"], rows)
        )?;
        self.changes.iter().try_for_each(|change| writeln!(f, "{change}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_people_wrote_moves_and_what_karmada_keeps_for_itself_does_not() {
        for (api_version, kind, namespace, name, is_placed, moves) in [
            ("v1", "Namespace", "", "shop", false, true),
            ("v1", "Namespace", "", "karmada-es-east", false, false),
            ("v1", "Secret", "karmada-cluster", "east", false, false),
            ("v1", "Secret", "shop", "sh.helm.release.v1.web.v1", false, true),
            ("v1", "ConfigMap", "kube-system", "coredns", true, true),
            ("v1", "Service", "shop", "derived-web", false, false),
            ("v1", "ServiceAccount", "shop", "default", false, false),
            ("v1", "ServiceAccount", "shop", "default", true, true),
            ("rbac.authorization.k8s.io/v1", "ClusterRole", "", "system:karmada:agent", false, false),
            ("rbac.authorization.k8s.io/v1", "ClusterRole", "", "deployers", false, true),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "works.work.karmada.io", false, false),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "widgets.example.com", false, true),
        ] {
            let object =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
            assert_eq!(is_a_users(&object, is_placed), moves, "{kind} {name}");
        }
    }
}
