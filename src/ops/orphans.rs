//! Bindings whose policy is gone: finding them, and showing them for `flotilla get orphans` and `flotilla prune`.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result};
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ORPHANED;
use flotilla_client::{Client, collection_path, escape, object_path};
use serde_json::Value;

use crate::text::{columns, printable};

const API: &str = "work.karmada.io/v1alpha2";

/// Those of one namespace, or with `None` all of them, the cluster-scoped ones too. The rest narrows them down.
pub async fn find(
    hub: &Client,
    namespace: Option<&str>,
    selector: Option<&str>,
    names: &[String],
) -> Result<Vec<Value>> {
    let selector = format!("{ORPHANED}=true,{}", selector.unwrap_or_default());
    let mut found = bindings(hub, namespace, selector.trim_end_matches(',')).await?;
    for name in names {
        found.iter().find(|binding| binding.name() == name).with_context(|| {
            format!("no orphaned binding is named {name}: see `flotilla get orphans`, with -n or -A")
        })?;
    }
    found.retain(|binding| names.is_empty() || names.iter().any(|name| name == binding.name()));
    Ok(found)
}

pub async fn bindings(hub: &Client, namespace: Option<&str>, selector: &str) -> Result<Vec<Value>> {
    let kinds = [("ResourceBinding", "resourcebindings"), ("ClusterResourceBinding", "clusterresourcebindings")];
    let mut found = Vec::new();
    for (kind, plural) in &kinds[..if namespace.is_some() { 1 } else { 2 }] {
        let path = collection_path(API, plural, namespace.unwrap_or_default());
        let list = hub.get(&format!("{path}?labelSelector={}", escape(selector))).await;
        for binding in list.with_context(|| format!("cannot list the hub's {plural}"))?.items_mut(&["items"]) {
            binding.set(&["apiVersion"], API);
            binding.set(&["kind"], *kind);
            found.push(binding.take());
        }
    }
    found.retain(|binding| binding["metadata"]["deletionTimestamp"].is_null());
    Ok(found)
}

pub fn path(binding: &Value) -> String {
    let plural = if binding.namespace().is_empty() { "clusterresourcebindings" } else { "resourcebindings" };
    object_path(API, plural, binding.namespace(), binding.name())
}

/// Where a binding has copies, or was last told to.
pub fn clusters(binding: &Value) -> Vec<&str> {
    let placed = binding.items(&["spec", "clusters"]).iter().map(|target| target.text(&["name"]));
    let reported = binding.items(&["status", "aggregatedStatus"]).iter().map(|item| item.text(&["clusterName"]));
    Vec::from_iter(placed.chain(reported).collect::<BTreeSet<_>>())
}

pub struct Table<'a>(pub &'a [Value]);

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_none = |text: String| if text.is_empty() { "<none>".into() } else { printable(&text) };
        let rows = self.0.iter().map(|binding| {
            let template = &binding["spec"]["resource"];
            let needed_by: Vec<_> =
                binding.items(&["spec", "requiredBy"]).iter().map(|by| by.text(&["name"])).collect();
            let template = format!("{}/{}", template.text(&["kind"]), template.text(&["name"]));
            [
                binding.namespace().into(),
                binding.name().into(),
                template,
                clusters(binding).join(","),
                needed_by.join(","),
            ]
            .map(or_none)
        });
        columns(
            f,
            "",
            [["NAMESPACE", "NAME", "TEMPLATE", "CLUSTERS", "NEEDED-BY"].map(String::from)].into_iter().chain(rows),
        )
    }
}
