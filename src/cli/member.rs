//! The flags that say how to reach a member with the user's own credential.

use std::path::PathBuf;

use anyhow::Result;
use flotilla_api::well_known::ACCOUNT_NAMESPACE;
use flotilla_client::load_config;
use flotilla_ops::membership::Member;

#[derive(Clone, clap::Args)]
pub struct MemberFlags {
    /// The member's kubeconfig
    #[arg(long, value_name = "FILE")]
    pub cluster_kubeconfig: Option<PathBuf>,

    /// The context to use in it
    #[arg(long, value_name = "NAME")]
    pub cluster_context: Option<String>,

    /// The namespace of the hub's account in the member, and of its token on the hub
    #[arg(long, value_name = "NAME", default_value = ACCOUNT_NAMESPACE)]
    pub cluster_namespace: String,
}

impl MemberFlags {
    pub fn is_given(&self) -> bool {
        self.cluster_kubeconfig.is_some() || self.cluster_context.is_some()
    }

    pub async fn connect(&self) -> Result<Member> {
        Member::connect(load_config(self.cluster_kubeconfig.as_deref(), self.cluster_context.as_deref())?).await
    }
}
