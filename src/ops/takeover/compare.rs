//! Checks that the hub would send each member what Karmada has sent it, no more and no less.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use flotilla_agent::Apis;
use flotilla_api::json::Json;
use flotilla_api::karmada::work::binding_in;
use flotilla_api::well_known::execution_namespace;
use flotilla_client::{Client, collection_path, object_path};
use flotilla_interpreter::AUTOSCALED;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};

use super::inventory::{Inventory, Name, name_of, title};
use super::{AT_ONCE, Takeover, listed};
use crate::adoption::compare::changes;
use crate::adoption::lists::list;
use crate::forecast::{Hub, Schemas};

const WORK_API: &str = "work.karmada.io/v1alpha1";
/// The hub has rendered all that it will once the findings have been the same for this long.
const CALM: Duration = Duration::from_secs(5);

pub(super) async fn works(plane: &Client, cluster: &str) -> Result<Vec<Value>> {
    let path = collection_path(WORK_API, "works", &execution_namespace(cluster));
    list(plane, &path, WORK_API, "Work").await.with_context(|| format!("cannot list the Works for {cluster}"))
}

pub(super) fn path_of(work: &Value) -> String {
    object_path(WORK_API, "works", work.namespace(), work.name())
}

pub(super) fn manifest(work: &Value) -> &Value {
    &work["spec"]["workload"]["manifests"][0]
}

/// The Works that carry templates, by what they carry.
pub(super) async fn of_templates(plane: &Client, cluster: &str) -> Result<BTreeMap<Name, Value>> {
    let has_binding = |work: &Value| {
        BTreeMap::deserialize(&work["metadata"]["annotations"]).is_ok_and(|marks| binding_in(&marks).is_some())
    };
    let works = works(plane, cluster).await?.into_iter();
    let staying = works.filter(|work| has_binding(work) && work["metadata"]["deletionTimestamp"].is_null());
    Ok(staying.map(|work| (name_of(manifest(&work)), work)).collect())
}

/// What the member has under the name of each Work's manifest.
pub(super) async fn copies(member: &Client, works: &BTreeMap<Name, Value>) -> Result<Vec<Option<Value>>> {
    let apis = &Apis::default().refreshed(member).await?.unwrap_or_default();
    let reads = stream::iter(works.values().map(manifest)).map(async |sent| {
        let Some(api) = apis.find(sent.text(&["apiVersion"]), sent.text(&["kind"])) else { return Ok(None) };
        member.find(&object_path(&api.api_version, &api.plural, sent.namespace(), sent.name())).await
    });
    Ok(reads.buffered(AT_ONCE).try_collect().await?)
}

impl Takeover {
    pub(super) async fn compare(&self, inventory: &Inventory) -> Result<()> {
        let mut kinds = Hub::new(self.hub.clone(), String::new());
        kinds.learn_custom_kinds(Schemas::With).await?;
        let (began, mut last) = (Instant::now(), (Vec::new(), Instant::now()));
        loop {
            let mut findings = Vec::new();
            for cluster in self.clusters.iter().map(Json::name) {
                let found = self.differences(cluster, inventory, &kinds).await?;
                findings.extend(found.into_iter().map(|(name, why)| format!("{} in {cluster}: {why}", title(&name))));
            }
            if findings.is_empty() {
                (self.tell)("the hub would send what Karmada has sent".into());
                return Ok(());
            }
            if findings != last.0 {
                last = (findings, Instant::now());
            }
            if last.1.elapsed() > CALM || began.elapsed() > self.timeout {
                bail!("the hub would not send what Karmada has sent:{}", listed(&last.0));
            }
            sleep(CALM / 10).await;
        }
    }

    async fn differences(&self, cluster: &str, inventory: &Inventory, kinds: &Hub) -> Result<Vec<(Name, String)>> {
        let (mut ours, mut theirs) =
            (of_templates(&self.hub, cluster).await?, of_templates(&self.karmada, cluster).await?);
        theirs.retain(|name, _| !inventory.excluded.contains(name));
        let member = self.reach(cluster).await?;
        let live = copies(&member, &theirs).await.with_context(|| format!("cannot read {cluster}"))?;
        let mut found = Vec::new();
        for ((name, sent), live) in theirs.into_iter().zip(live) {
            let Some(own) = ours.remove(&name) else {
                found.push((name, "it would be left behind. See `flotilla explain`".into()));
                continue;
            };
            let (own, sent) = (manifest(&own), manifest(&sent));
            let resource =
                kinds.catalog.by_kind(own.text(&["apiVersion"]), &name[1]).context("the hub lacks a kind")?;
            let paths = changes(resource, own.clone(), sent, own.annotation(AUTOSCALED).is_some()).await?;
            if !paths.is_empty() {
                found.push((name, format!("it would change in {}", paths.join(", "))));
            } else if live.is_none() && ["Job", "Pod"].contains(&&*name[1]) {
                found.push((
                    name,
                    "it is gone there, and would run again: delete it on the hub, and give --exclude".into(),
                ));
            }
        }
        let copied = std::collections::BTreeSet::from_iter(inventory.objects.iter().map(|(_, object)| name_of(object)));
        for (name, work) in ours.into_iter().filter(|(name, _)| copied.contains(name)) {
            // The hub's first choice, which Karmada's has replaced. It was never sent, and must not be.
            if work["metadata"]["labels"].get(flotilla_api::karmada::removal::KEPT).is_some() {
                self.hub.delete(&path_of(&work), json!({"uid": work["metadata"]["uid"]})).await?;
            }
            found.push((name, "Karmada has not sent it there".into()));
        }
        Ok(found)
    }
}
