//! The flags that say how to reach the hub, for every command that talks to one.

use std::path::PathBuf;

use anyhow::Result;

use crate::client::{Client, load_config};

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

    pub async fn config(&self) -> Result<kube::Config> {
        let mut config = load_config(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        if let Some(uid) = &self.as_uid {
            config.headers.push((http::HeaderName::from_static("impersonate-uid"), uid.parse()?));
        }
        Ok(config)
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::new(self.config().await?)?)
    }
}
