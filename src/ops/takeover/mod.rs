//! Takes a whole fleet from a running Karmada, with no pod restarted.
//!
//! The hub first gets all that Karmada has, while it is held back from the members. Only if it would then send what
//! Karmada has sent does Karmada lose its access, and the hub adopt the copies. Each Cluster records how far that has
//! come, so a second run goes on from there, and none copies Karmada's objects over later ones.

mod adopt;
mod bounds;
mod compare;
mod copy;
mod inventory;
mod members;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::{ADOPTING, FROM_KARMADA, RESTORED};
use flotilla_client::{Client, Config, MERGE_PATCH};
use serde_json::{Value, json};

pub use self::inventory::Inventory;
use crate::membership::{self, CLUSTERS};

const COPYING: &str = "copying";
const DONE: &str = "done";
const AT_ONCE: usize = 16;

pub struct Takeover {
    karmada: Client,
    hub: Client,
    config: Config,
    timeout: Duration,
    tell: fn(String),
    /// Karmada's.
    clusters: Vec<Value>,
    /// The hub's, when this run began.
    joined: Vec<Value>,
}

impl Takeover {
    pub async fn connect(config: Config, karmada: Config, timeout: Duration, tell: fn(String)) -> Result<Self> {
        let (url, karmada, hub) = (karmada.cluster_url.clone(), Client::new(karmada)?, Client::new(config.clone())?);
        let joined = membership::clusters(&hub, &config.cluster_url, None).await?;
        let clusters =
            karmada.get(CLUSTERS).await.with_context(|| format!("cannot list Karmada's clusters at {url}"))?;
        let clusters = clusters.items(&["items"]).to_vec();
        ensure!(!clusters.is_empty(), "the Karmada at {url} has no clusters");
        ensure!(
            membership::identity(&hub).await? != membership::identity(&karmada).await?,
            "both kubeconfigs lead to {url}: --kubeconfig is the new hub's, and --from-karmada is Karmada's"
        );
        Ok(Self { karmada, hub, config, timeout, tell, clusters, joined })
    }

    pub fn is_done(&self) -> bool {
        self.phases().all(|phase| phase == Some(DONE))
    }

    /// Reads Karmada and checks what can be checked, and changes nothing. `None` if the copying is behind us.
    pub async fn survey(&self, exclude: &[String]) -> Result<Option<Inventory>> {
        self.check_members()?;
        if self.phases().any(|phase| matches!(phase, Some(ADOPTING | DONE))) {
            let new = self.clusters.iter().zip(self.phases()).find(|(_, phase)| phase.is_none());
            ensure!(
                new.is_none(),
                "the fleet has been moved, and Karmada has got another cluster since: join that by hand"
            );
            return Ok(None);
        }
        let inventory = Inventory::read(&self.karmada, &self.hub, self.clusters.len(), exclude).await?;
        if self.phases().any(|phase| phase.is_none()) {
            copy::check_free(&self.hub, &inventory).await?;
        }
        Ok(Some(inventory))
    }

    pub async fn carry_out(&self, inventory: Option<&Inventory>) -> Result<()> {
        if let Some(inventory) = inventory {
            let prepare = async {
                self.join_members().await?;
                self.mark(json!({FROM_KARMADA: COPYING, RESTORED: flotilla_api::time::now()})).await?;
                self.copy(inventory).await?;
                self.compare(inventory).await
            };
            prepare
                .await
                .context("Karmada is still in charge, and no workload was touched. Mend this, and run it again")?;
            self.mark(json!({FROM_KARMADA: ADOPTING})).await?;
        }
        self.adopt().await.context("Karmada must not get its access back. Running this again resumes")?;
        self.mark(json!({FROM_KARMADA: DONE})).await
    }

    fn on_hub(&self, cluster: &Value) -> Option<&Value> {
        self.joined.iter().find(|own| own.name() == cluster.name())
    }

    fn phases(&self) -> impl Iterator<Item = Option<&str>> {
        self.clusters.iter().map(|cluster| self.on_hub(cluster)?.annotation(FROM_KARMADA))
    }

    async fn mark(&self, annotations: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": annotations}});
        for name in self.clusters.iter().map(Json::name) {
            let marked = self.hub.patch(&format!("{CLUSTERS}/{name}"), MERGE_PATCH, &patch).await;
            marked.with_context(|| format!("cannot annotate the cluster {name} on the hub"))?;
        }
        Ok(())
    }
}

/// The first few of many findings, each on a line.
fn listed(findings: &[String]) -> String {
    const SHOWN: usize = 30;
    let more = findings.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
    findings.iter().take(SHOWN).chain(&more).map(|line| format!("\n  {}", crate::text::printable(line))).collect()
}
