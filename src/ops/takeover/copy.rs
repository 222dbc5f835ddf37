//! Writes Karmada's objects to the hub, and then its placements.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use flotilla_agent::Api;
use flotilla_api::json::Json;
use flotilla_client::{APPLY_PATCH, Client, MERGE_PATCH, object_path};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::inventory::{Inventory, name_of, template_of, title};
use super::{AT_ONCE, Takeover, listed};
use crate::adoption::lists::list;
use crate::apply::{apply_query, rank};
use crate::membership::poll;
use crate::neat::{self, LAST_APPLIED};

const BINDING_API: &str = "work.karmada.io/v1alpha2";

fn path(api: &Api, object: &Value) -> String {
    object_path(&api.api_version, &api.plural, object.namespace(), object.name())
}

/// Fails if the hub has other objects under those names.
pub(super) async fn check_free(hub: &Client, inventory: &Inventory) -> Result<()> {
    let objects = inventory.objects.iter().filter(|(api, _)| !["Namespace", "ServiceAccount"].contains(&&*api.kind));
    let taken = stream::iter(objects).map(async |(api, object)| {
        let own = hub.find(&path(api, object)).await?;
        anyhow::Ok(
            own.filter(|own| neat::clean(own.clone()) != neat::clean(object.clone())).map(|own| title(&name_of(&own))),
        )
    });
    let taken = Vec::from_iter(taken.buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten());
    ensure!(taken.is_empty(), "the hub has these already: delete them there, or give --exclude:{}", listed(&taken));
    Ok(())
}

impl Takeover {
    pub(super) async fn copy(&self, inventory: &Inventory) -> Result<()> {
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for entry @ (api, _) in &inventory.objects {
            // A webhook, a quota or an admission policy judges what comes after it, and these have all been let in.
            let judges = api.api_version.starts_with("admissionregistration.") || api.kind.ends_with("ResourceQuota");
            waves.entry((judges, rank(&api.kind))).or_default().push(entry);
        }
        let mut refused = Vec::new();
        for wave in waves.into_values() {
            let writes = stream::iter(wave).map(async |(api, object)| {
                self.write(api, object).await.err().map(|error| format!("{}: {error:#}", title(&name_of(object))))
            });
            refused.extend(writes.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten());
            // Without its override or its policy, a template would be rendered otherwise.
            ensure!(refused.is_empty(), "the hub refuses these:{}", listed(&refused));
        }
        (self.tell)(format!("{} objects are on the hub, which sends nothing yet", inventory.objects.len()));
        self.pin(inventory).await
    }

    async fn write(&self, api: &Api, object: &Value) -> Result<()> {
        let mut template = neat::clean(object.clone());
        // With it, the next `kubectl apply` takes away what the file no longer has.
        template.set(&["metadata", "annotations", LAST_APPLIED], object.annotation(LAST_APPLIED));
        let path = format!("{}?{}", path(api, object), apply_query(false));
        // A kind is served a moment after its definition is stored.
        let attempt = async || match self.hub.patch(&path, APPLY_PATCH, &template).await {
            Err(error) if error.is_not_found() => Ok(None),
            written => Ok(Some(written?)),
        };
        poll(std::time::Duration::from_secs(10), attempt)
            .await?
            .map(drop)
            .context("the hub lacks its kind or its namespace")
    }

    /// The scheduler keeps a placement for as long as the policy allows it.
    async fn pin(&self, inventory: &Inventory) -> Result<()> {
        let theirs = inventory.bindings.iter().filter(|binding| !binding.items(&["spec", "clusters"]).is_empty());
        let theirs = BTreeMap::from_iter(theirs.map(|binding| (template_of(binding), shares(binding))));
        let settle = async || {
            let mut is_settled = true;
            for (kind, plural) in
                [("ResourceBinding", "resourcebindings"), ("ClusterResourceBinding", "clusterresourcebindings")]
            {
                for own in list(&self.hub, &format!("/apis/{BINDING_API}/{plural}"), BINDING_API, kind).await? {
                    let Some(wanted) = theirs.get(&template_of(&own)).filter(|_| !own["spec"]["placement"].is_null())
                    else {
                        continue;
                    };
                    is_settled &= own.items(&["status", "conditions"]).iter().any(|it| it["type"] == "Scheduled");
                    if is_settled && shares(&own) != *wanted {
                        let clusters =
                            wanted.iter().map(|(name, replicas)| json!({"name": name, "replicas": replicas}));
                        let patch = json!({"spec": {"clusters": Vec::from_iter(clusters)}});
                        self.hub
                            .patch(&object_path(BINDING_API, plural, own.namespace(), own.name()), MERGE_PATCH, &patch)
                            .await?;
                    }
                }
            }
            Ok(is_settled.then_some(()))
        };
        let copied = std::collections::BTreeSet::from_iter(inventory.objects.iter().map(|(_, object)| name_of(object)));
        let await_bindings = async || {
            let ours = crate::forecast::removals::bindings(&self.hub).await?;
            let ours = std::collections::BTreeSet::from_iter(ours.iter().map(|binding| template_of(&json!(binding))));
            Ok(theirs.keys().all(|name| ours.contains(name) || !copied.contains(name)).then_some(()))
        };
        // What stays without a binding is named by the comparison.
        poll(self.timeout / 10, await_bindings).await?;
        poll(self.timeout, settle).await?.context("the hub has not scheduled everything: see `kubectl get rb -A`")
    }
}

fn shares(binding: &Value) -> BTreeMap<String, i64> {
    let share = |target: &Value| (target.text(&["name"]).into(), target["replicas"].as_i64().unwrap_or(0));
    binding.items(&["spec", "clusters"]).iter().map(share).collect()
}
