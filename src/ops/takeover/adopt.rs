//! Ends Karmada's hold on each member, lets the hub go on there, and checks that what ran still does.
//!
//! Karmada deletes any copy of its Works that has the label `karmada.io/managed`, which ours have too, and it writes a
//! Work's old manifest over a copy that it preserves. So it must lose its access before the hub adopts anything.

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::{KARMADAS_MARK, RESTORED};
use flotilla_client::MERGE_PATCH;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::compare::{copies, of_templates, path_of, works};
use super::inventory::title;
use super::{AT_ONCE, Takeover, listed};
use crate::account::KarmadasAccess;
use crate::membership::{CLUSTERS, poll};

impl Takeover {
    pub(super) async fn adopt(&self) -> Result<()> {
        // All first: to Karmada a member without access is a failed one, whose workloads it would move to the others.
        let preserve = &json!({"spec": {"preserveResourcesOnDeletion": true, "suspendDispatching": true}});
        for cluster in self.clusters.iter().map(Json::name) {
            let patches = stream::iter(works(&self.karmada, cluster).await?).map(async |work| {
                match self.karmada.patch(&path_of(&work), MERGE_PATCH, preserve).await {
                    Err(error) if error.is_not_found() => Ok(()),
                    patched => patched.map(drop),
                }
            });
            patches.buffered(AT_ONCE).try_collect::<()>().await.context("cannot suspend Karmada's Works")?;
        }
        for cluster in self.clusters.iter().map(Json::name) {
            let member = self.reach(cluster).await?;
            let end = async { KarmadasAccess::read(&member).await?.end(&member).await };
            end.await.with_context(|| format!("cannot end Karmada's access to {cluster}"))?;
        }
        (self.tell)("Karmada has no access to the members any more".into());
        for cluster in self.clusters.iter().map(Json::name) {
            self.adopt_in(cluster).await.with_context(|| format!("in {cluster}"))?;
        }
        Ok(())
    }

    async fn adopt_in(&self, cluster: &str) -> Result<()> {
        let (member, planned) = (self.reach(cluster).await?, of_templates(&self.hub, cluster).await?);
        let before = copies(&member, &planned).await?;
        let release = json!({"metadata": {"annotations": {RESTORED: null}}});
        self.hub.patch(&format!("{CLUSTERS}/{cluster}"), MERGE_PATCH, &release).await?;

        let karmadas = || {
            planned
                .keys()
                .zip(&before)
                .filter(|(_, live)| live.as_ref().is_some_and(|it| it.label(KARMADAS_MARK).is_some()))
        };
        let waiting = async || {
            let (now, mut waiting) = (of_templates(&self.hub, cluster).await?, Vec::new());
            for (name, work) in karmadas().filter_map(|(name, _)| now.get_key_value(name)) {
                let applied = work.items(&["status", "conditions"]).iter().find(|it| it["type"] == "Applied");
                // One that its policy suspends stays as it is, and is adopted later under that policy's terms.
                let is_suspended = work["spec"]["suspendDispatching"] == true && work.label(RESTORED).is_none();
                if !is_suspended && applied.is_none_or(|it| it["status"] != "True") {
                    waiting.push(format!("{}: {}", title(name), applied.unwrap_or(&Value::Null).text(&["message"])));
                }
            }
            anyhow::Ok(waiting)
        };
        poll(self.timeout, async || Ok(waiting().await?.is_empty().then_some(()))).await?;
        let waiting = waiting().await?;
        ensure!(waiting.is_empty(), "these are not adopted yet, and the hub keeps trying:{}", listed(&waiting));

        let essence = |copy: &Value| [copy["metadata"]["uid"].clone(), copy["spec"]["template"].clone()];
        let pairs = planned.keys().zip(before.iter().zip(copies(&member, &planned).await?));
        let changed =
            pairs.filter(|(_, (old, new))| old.is_some() && old.as_ref().map(essence) != new.as_ref().map(essence));
        let changed = Vec::from_iter(changed.map(|(name, _)| title(name)));
        ensure!(
            changed.is_empty(),
            "these changed as they were adopted, so look for a webhook there:{}",
            listed(&changed)
        );
        (self.tell)(format!("cluster {cluster} is under the hub, with {} copies", planned.len()));
        Ok(())
    }
}
