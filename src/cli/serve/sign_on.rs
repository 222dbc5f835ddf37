//! The flags of single sign-on, under kube-apiserver's names.

use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_api::json::Json;
use flotilla_apiserver::SignOn;
use serde_json::json;

#[derive(clap::Args)]
#[group(id = "sign_on")]
pub struct Flags {
    /// A Kubernetes AuthenticationConfiguration, which names OIDC providers. Changes to it need no restart
    #[arg(long, value_name = "FILE", conflicts_with = "oidc_issuer_url")]
    authentication_config: Option<PathBuf>,

    /// The https URL of the one OIDC provider whose ID tokens count
    #[arg(long, value_name = "URL", requires = "oidc_client_id")]
    oidc_issuer_url: Option<String>,

    /// The audience that tokens must have
    #[arg(long, value_name = "ID", requires = "oidc_issuer_url")]
    oidc_client_id: Option<String>,

    /// The CA of the provider's serving certificate [default: the system's]
    #[arg(long, value_name = "FILE", requires = "oidc_issuer_url")]
    oidc_ca_file: Option<PathBuf>,

    /// The claim that is the user's name [default: sub]
    #[arg(long, value_name = "CLAIM", requires = "oidc_issuer_url")]
    oidc_username_claim: Option<String>,

    /// Put before each user's name; - is none [default: the issuer's URL and #, but none for the claim email]
    #[arg(long, value_name = "TEXT", requires = "oidc_issuer_url")]
    oidc_username_prefix: Option<String>,

    /// The claim that lists the user's groups
    #[arg(long, value_name = "CLAIM", requires = "oidc_issuer_url")]
    oidc_groups_claim: Option<String>,

    /// Put before each group's name
    #[arg(long, value_name = "TEXT", requires = "oidc_groups_claim")]
    oidc_groups_prefix: Option<String>,

    /// A claim that tokens must have, with its value; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", requires = "oidc_issuer_url")]
    oidc_required_claim: Vec<String>,

    /// The algorithms that may sign a token [default: RS256]
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "oidc_issuer_url")]
    oidc_signing_algs: Vec<String>,
}

impl Flags {
    pub fn into_options(self) -> Result<SignOn> {
        let Some(url) = self.oidc_issuer_url else {
            return Ok(self.authentication_config.map_or(SignOn::Off, SignOn::File));
        };
        let claim = self.oidc_username_claim.unwrap_or_else(|| "sub".into());
        let prefix = match self.oidc_username_prefix.as_deref().unwrap_or_default() {
            "" if claim != "email" => format!("{url}#"),
            "-" => String::new(),
            prefix => prefix.into(),
        };
        let required = self.oidc_required_claim.iter().map(|pair| {
            let (claim, value) = pair.split_once('=').context("--oidc-required-claim takes KEY=VALUE")?;
            Ok(json!({"claim": claim.trim(), "requiredValue": value.trim()}))
        });
        let mut provider = json!({
            "issuer": {"url": url, "audiences": [self.oidc_client_id]},
            "claimMappings": {"username": {"claim": claim, "prefix": prefix}},
            "claimValidationRules": required.collect::<Result<Vec<_>>>()?,
        });
        let prefix = self.oidc_groups_prefix.unwrap_or_default();
        provider.set(
            &["claimMappings", "groups"],
            self.oidc_groups_claim.map(|claim| json!({"claim": claim, "prefix": prefix})),
        );
        if let Some(path) = &self.oidc_ca_file {
            let text = flotilla_files::read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
            provider.set(&["issuer", "certificateAuthority"], text);
        }
        let algorithms = if self.oidc_signing_algs.is_empty() { vec!["RS256".into()] } else { self.oidc_signing_algs };
        let file = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [provider]});
        Ok(SignOn::Fixed(file, algorithms))
    }
}
