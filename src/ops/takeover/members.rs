//! Gives the hub its own way to each of Karmada's clusters, under the same name and with the same labels.

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{ClusterSpec, OWN_ACCOUNT};
use flotilla_api::well_known::ACCOUNT_NAMESPACE;
use flotilla_client::{Client, Config, MERGE_PATCH, member_config, object_path};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Takeover;
use crate::membership::{CLUSTERS, Member};
use crate::{join, neat};

/// These follow from a cluster's health, which the hub judges for itself.
const OF_HEALTH: [&str; 2] = ["cluster.karmada.io/not-ready", "cluster.karmada.io/unreachable"];

impl Takeover {
    pub(super) fn check_members(&self) -> Result<()> {
        for cluster in &self.clusters {
            let name = cluster.name();
            let Some(own) = self.on_hub(cluster) else {
                ensure!(
                    cluster["spec"]["syncMode"] == "Push",
                    "{name} is in pull mode, so Karmada has no way in to pass on: first run `flotilla register \
                     --cluster-name {name}` and start `flotilla agent` beside karmada-agent"
                );
                continue;
            };
            let id = cluster.text(&["spec", "id"]);
            ensure!(
                id.is_empty() || own["spec"]["id"] == id,
                "the hub knows another cluster as {name}: first unjoin it"
            );
            ensure!(
                own["spec"]["syncMode"] != "Push" || own.annotation(OWN_ACCOUNT).is_some(),
                "the hub reaches {name} with Karmada's account: first run `flotilla join {name}` again"
            );
        }
        Ok(())
    }

    pub(super) async fn join_members(&self) -> Result<()> {
        for cluster in &self.clusters {
            let name = cluster.name();
            if self.on_hub(cluster).is_none() {
                let advice = || format!("cannot join {name} with Karmada's credential: run `flotilla join {name}`");
                self.join(cluster).await.with_context(advice)?;
                (self.tell)(format!("cluster {name} is joined"));
            }
            let mut patch = json!({"metadata": neat::clean(cluster.clone())["metadata"]});
            for field in ["provider", "region", "zone", "zones", "proxyHeader"] {
                patch.set(&["spec", field], cluster["spec"][field].clone());
            }
            let taints = cluster.items(&["spec", "taints"]).iter().filter(|it| !OF_HEALTH.contains(&it.text(&["key"])));
            patch.set(&["spec", "taints"], Value::from_iter(taints.cloned()));
            let patched = self.hub.patch(&format!("{CLUSTERS}/{name}"), MERGE_PATCH, &patch).await;
            patched.with_context(|| format!("the hub refuses the labels and taints of {name}"))?;
        }
        Ok(())
    }

    async fn join(&self, cluster: &Value) -> Result<()> {
        let member = Member::connect(stored_access(&self.karmada, cluster).await?).await?;
        let (name, namespace, labels) = (cluster.name(), ACCOUNT_NAMESPACE, Default::default());
        let request = join::Request {
            name,
            namespace,
            provider: None,
            region: None,
            zones: &[],
            labels,
            cordon: false,
            dry_run: false,
        };
        // Its one remark is that Karmada still has access.
        join::join(&request, self.config.clone(), member, drop).await.map(drop)
    }

    /// With the hub's own credential, which outlasts Karmada's.
    pub(super) async fn reach(&self, name: &str) -> Result<Client> {
        let (cluster, mut config) = (self.hub.get(&format!("{CLUSTERS}/{name}")).await?, self.config.clone());
        let proxy = format!("{}{CLUSTERS}/{name}/proxy", config.cluster_url.to_string().trim_end_matches('/'));
        config.cluster_url = proxy.parse()?;
        let through_hub = Client::new(config)?;
        // The proxy has no rights in a member that was held back before they had arrived.
        if cluster["spec"]["syncMode"] != "Push" || crate::membership::identity(&through_hub).await.is_ok() {
            return Ok(through_hub);
        }
        Ok(Client::new(stored_access(&self.hub, &cluster).await?)?)
    }
}

async fn stored_access(plane: &Client, cluster: &Value) -> Result<Config> {
    let reference = &cluster["spec"]["secretRef"];
    let path = object_path("v1", "secrets", reference.text(&["namespace"]), reference.text(&["name"]));
    Ok(member_config(&ClusterSpec::deserialize(&cluster["spec"])?, &plane.get(&path).await?)?)
}
