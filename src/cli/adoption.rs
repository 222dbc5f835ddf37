//! The flags that `migrate` and `promote` share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use flotilla_ops::adoption::{Adoption, Request};

use super::duration;
use super::hub::HubFlags;

#[derive(clap::Args)]
pub struct Flags {
    /// The namespace in the member [default: that of the hub's kubeconfig]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// The name of the policy to write, or to add to
    #[arg(long, value_name = "NAME")]
    policy_name: Option<String>,

    /// Read the member with this kubeconfig, and not through the hub
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,

    /// The context to use in it
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,

    /// How long to wait for the members before failing. The hub goes on
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub timeout: Duration,

    #[command(flatten)]
    pub hub: HubFlags,
}

impl Flags {
    pub async fn connect(&self, from: &str) -> Result<Adoption> {
        let request = Request {
            from,
            namespace: self.namespace.as_deref(),
            policy_name: self.policy_name.as_deref(),
            member_kubeconfig: self.cluster_kubeconfig.as_deref(),
            member_context: self.cluster_context.as_deref(),
            timeout: self.timeout,
        };
        Adoption::connect(self.hub.config().await?, request).await
    }
}
