//! Searches a member, through the hub's proxy, for what no Work accounts for: claims that a workload has left behind,
//! and copies that carry this hub's mark.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use flotilla_agent::is_marked_by;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{LEFT_BEHIND, LEFT_BY, Standing, State};
use flotilla_api::references::CLAIM;
use flotilla_api::resource::group_and_version;
use flotilla_api::well_known::{MANAGED_LABEL, WORK_NAME};
use flotilla_client::{Client, collection_path, escape, object_path};
use serde_json::Value;

use super::{Entry, Source};
use crate::forecast::removals::works;
use crate::membership::{CLUSTERS, identity};

pub const UNKNOWN: &str = "Unknown";

pub async fn search(hub: &Client, cluster: &Cluster, for_unknown: bool) -> Result<Vec<Entry>> {
    let name = &cluster.metadata.name;
    ensure!(!Standing::of(cluster).is_down, "it is not ready");
    let claims = labelled(hub, name, ("v1", CLAIM, "persistentvolumeclaims"), LEFT_BEHIND).await?;
    let copies = if for_unknown { managed(hub, cluster).await? } else { Vec::new() };
    if claims.is_empty() && copies.is_empty() {
        return Ok(Vec::new());
    }
    // Read last, so that a copy which has just been made is not taken for one without a Work.
    let known: HashSet<_> = works(hub, Some(name), "").await?.into_iter().map(|work| work.metadata.name).collect();
    let lacks_work = |object: &Value, mark| object.annotation(mark).is_some_and(|work| !known.contains(work));
    let entry = |state: &str, (path, object): (String, Value), message: &str, flag: &str| {
        let source = Source::Member { path, object: object.clone() };
        let entry = Entry::new(state, name, Identity::of_manifest(&object), source);
        Entry { reason: "NoWork".into(), message: message.into(), released_by: entry.prune_command() + flag, ..entry }
    };
    let claims = claims.into_iter().filter(|(_, claim)| lacks_work(claim, LEFT_BY));
    let copies = copies.into_iter().filter(|(_, copy)| lacks_work(copy, WORK_NAME));
    let claims = claims.map(|it| entry(&State::LeftBehind.to_string(), it, "it may hold data", ""));
    Ok(claims
        .chain(copies.map(|it| entry(UNKNOWN, it, "the hub sent it, and no longer knows it", " --unknown")))
        .collect())
}

async fn managed(hub: &Client, cluster: &Cluster) -> Result<Vec<(String, Value)>> {
    let (id, mut seen, mut found) = (identity(hub).await?, HashSet::new(), Vec::new());
    for api in cluster.status.api_enablements.iter() {
        let group = group_and_version(&api.group_version).0;
        for resource in api.resources.iter().filter(|resource| seen.insert((group, &resource.kind))) {
            let kind = (&*api.group_version, &*resource.kind, &*resource.name);
            found.extend(labelled(hub, &cluster.metadata.name, kind, MANAGED_LABEL).await?);
        }
    }
    // Controllers copy their owner's marks to what they make.
    found.retain(|(_, copy)| is_marked_by(copy, &id) && copy.items(&["metadata", "ownerReferences"]).is_empty());
    Ok(found)
}

/// The objects that have a label, each with its path. A kind that cannot be listed has none.
async fn labelled(
    hub: &Client,
    cluster: &str,
    (api_version, kind, plural): (&str, &str, &str),
    label: &str,
) -> Result<Vec<(String, Value)>> {
    let proxy = format!("{CLUSTERS}/{}/proxy", escape(cluster));
    let path = format!("{proxy}{}?labelSelector={}", collection_path(api_version, plural, ""), escape(label));
    let mut list = match hub.get(&path).await {
        Err(error) if matches!(error.code, 400 | 404 | 405) => return Ok(Vec::new()),
        list => list.with_context(|| format!("cannot list its {plural}"))?,
    };
    let living = list.items_mut(&["items"]).iter_mut().filter(|item| item["metadata"]["deletionTimestamp"].is_null());
    let located = |item: &mut Value| {
        item.set(&["apiVersion"], api_version);
        item.set(&["kind"], kind);
        (proxy.clone() + &object_path(api_version, plural, item.namespace(), item.name()), item.take())
    };
    Ok(living.map(located).collect())
}
