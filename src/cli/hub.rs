//! The flags that say how to reach the hub, for every command that talks to one.

use std::path::PathBuf;

use anyhow::Result;
use flotilla_client::{Client, load_replicas};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Hub")]
pub struct HubFlags {
    /// The hub's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The context to use in it
    #[arg(long, value_name = "NAME", visible_alias = "karmada-context")]
    pub context: Option<String>,

    /// The user to act as on the hub
    #[arg(long = "as", value_name = "USER", visible_alias = "karmada-as")]
    as_user: Option<String>,

    /// A group to act as on the hub; may be repeated
    #[arg(long, value_name = "GROUP", visible_alias = "karmada-as-group", requires = "as_user")]
    as_group: Vec<String>,

    /// The UID to act as on the hub
    #[arg(long, value_name = "UID", visible_alias = "karmada-as-uid", requires = "as_user")]
    as_uid: Option<String>,
}

impl HubFlags {
    pub fn file(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), ..Self::default() }
    }

    /// For the first of the hub's nodes that answers. If none does, the caller's own request says why.
    pub async fn config(&self) -> Result<kube::Config> {
        let mut configs = self.replicas().await?;
        if configs.len() == 1 {
            return Ok(configs.swap_remove(0));
        }
        let client = Client::across(configs.clone())?;
        client.get("/version").await.ok();
        Ok(configs.swap_remove(client.replica()))
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::across(self.replicas().await?)?)
    }

    pub async fn replicas(&self) -> Result<Vec<kube::Config>> {
        let mut configs = load_replicas(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        for config in &mut configs {
            if self.as_user.is_some() {
                config.auth_info.impersonate.clone_from(&self.as_user);
                config.auth_info.impersonate_groups = Some(self.as_group.clone());
            }
            if let Some(uid) = &self.as_uid {
                config.headers.push((http::HeaderName::from_static("impersonate-uid"), uid.parse()?));
            }
        }
        Ok(configs)
    }
}
