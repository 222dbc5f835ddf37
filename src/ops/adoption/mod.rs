//! What `migrate` and `promote` share: putting objects that run in a member under the hub.
//!
//! Nothing is written unless every copy that exists would stay as it is. There is no state but the hub's own: the policy
//! is written first and says what belongs to the move, so a second run picks up where the first one stopped.

mod carry_out;
pub(crate) mod compare;
mod karmada;
pub(crate) mod lists;
mod member;
mod plan;
mod policy;
mod report;
pub mod skip;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::karmada::overrides::OverridePolicy;
use flotilla_api::well_known::{CLUSTER_OVERRIDES, OVERRIDES};
use flotilla_client::{Client, Config};
use serde_json::Value;

pub use self::member::Member;
pub(crate) use self::member::RECORDS;
pub use self::plan::Plan;
use super::forecast::Hub;
use crate::text::printable;

pub struct Request<'a> {
    /// The cluster in which the objects run now.
    pub from: &'a str,
    pub namespace: Option<&'a str>,
    pub policy_name: Option<&'a str>,
    /// With either of these, that cluster is read directly, and not through the hub.
    pub member_kubeconfig: Option<&'a Path>,
    pub member_context: Option<&'a str>,
    pub timeout: Duration,
}

pub struct Adoption {
    pub hub: Hub,
    /// Where the objects run now.
    pub source: Member,
    /// The other clusters of the policy.
    others: Vec<Member>,
    /// Empty for cluster-scoped objects.
    namespace: String,
    policy_name: String,
    propagate_deps: bool,
    overrides: Vec<OverridePolicy>,
    /// The hub's, for the way to the other clusters.
    config: Config,
    timeout: Duration,
}

impl Adoption {
    pub async fn connect(config: Config, request: Request<'_>) -> Result<Self> {
        let Request { from, timeout, .. } = request;
        let client = Client::new(config.clone())?;
        super::membership::clusters(&client, &config.cluster_url, None).await?;
        let namespace = request.namespace.unwrap_or(client.default_namespace()).into();
        let mut hub = Hub::new(client, namespace);
        hub.learn_custom_kinds(crate::forecast::Schemas::With).await?;
        hub.read_namespace("").await?;
        let source = match (request.member_kubeconfig, request.member_context) {
            (None, None) => Member::through_hub(&hub.client, &config, from).await?,
            (file, context) => Member::directly(&hub.client, file, context, from).await?,
        };
        let (others, namespace, overrides) = Default::default();
        let policy_name = request.policy_name.unwrap_or_default().into();
        Ok(Self { hub, source, others, namespace, policy_name, propagate_deps: false, overrides, config, timeout })
    }

    /// Settles where the policy lives, and which clusters it names. It never loses one that it has.
    pub async fn aim(
        &mut self,
        namespace: &str,
        usual_name: String,
        to: &[String],
        propagate_deps: bool,
    ) -> Result<()> {
        (self.namespace, self.propagate_deps) = (namespace.into(), propagate_deps);
        if self.policy_name.is_empty() {
            self.policy_name = usual_name;
        }
        self.hub.read_namespace(namespace).await?;
        self.overrides = self.hub.list_stored(&CLUSTER_OVERRIDES, "").await?;
        if !namespace.is_empty() {
            self.overrides.extend(self.hub.list_stored::<OverridePolicy>(&OVERRIDES, namespace).await?);
        }
        let held = self.held_policy().await?.unwrap_or_default();
        ensure!(
            held.is_null() || policy::only_names(&held),
            "the policy {} has terms that could move or change what it adopts: choose another with --policy-name",
            self.policy_name
        );
        for name in held.items(&policy::CLUSTER_NAMES).iter().filter_map(Value::as_str).chain(to.iter().map(|to| &**to))
        {
            if self.members().all(|member| member.name() != name) {
                self.others.push(Member::through_hub(&self.hub.client, &self.config, name).await?);
            }
        }
        Ok(())
    }

    /// The source comes first.
    fn members(&self) -> impl Iterator<Item = &Member> {
        std::iter::once(&self.source).chain(&self.others)
    }
}

/// `Deployment web`.
pub fn title(object: &Value) -> String {
    printable(&format!("{} {}", object.text(&["kind"]), object.name()))
}
