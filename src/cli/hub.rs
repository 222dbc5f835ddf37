//! The flags that say how to reach the hub, for every command that talks to one.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use flotilla_client::{Client, Config, Kubeconfig, relay};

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
    pub async fn config(&self) -> Result<Config> {
        let mut configs = self.replicas()?;
        if configs.len() == 1 {
            return Ok(configs.swap_remove(0));
        }
        let client = Client::across(configs.clone())?;
        client.get("/version").await.ok();
        Ok(configs.swap_remove(client.replica()))
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::across(self.replicas()?)?)
    }

    /// The file that was named, unless another user is to be acted as.
    pub fn own_file(&self) -> Option<PathBuf> {
        self.kubeconfig.clone().filter(|_| self.as_user.is_none())
    }

    pub fn replicas(&self) -> Result<Vec<Config>> {
        let has_own =
            env::var_os("KUBECONFIG").is_some() || env::home_dir().is_some_and(|it| it.join(".kube/config").exists());
        let nodes =
            || crate::install::own_data_dir().filter(|_| !has_own).map(|it| it.join(flotilla_pki::ADMIN_KUBECONFIG));
        let mut configs =
            Kubeconfig::read(self.kubeconfig.clone().or_else(nodes).as_deref())?.replicas(self.context.as_deref())?;
        if let Some(user) = &self.as_user {
            let mut headers = http::HeaderMap::new();
            let groups = self.as_group.iter().map(|group| ("group", group));
            for (part, text) in groups.chain([("user", user)]).chain(self.as_uid.iter().map(|uid| ("uid", uid))) {
                relay::identify(&mut headers, &format!("impersonate-{part}"), text)?;
            }
            for config in &mut configs {
                config.impersonation.clone_from(&headers);
            }
        }
        Ok(configs)
    }
}
