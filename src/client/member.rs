//! How to reach a member, from its Cluster and the Secret that the Cluster names.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flotilla_api::codec::to_pem;
use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::ClusterSpec;
use serde_json::Value;

use super::{Client, Config, Identity, tls};

/// The Secret's keys, as karmadactl writes them.
const TOKEN_KEY: &str = "token";
const CA_KEY: &str = "caBundle";
/// Ours: the name that the member's certificate must have, where that is not the endpoint's host.
const SERVER_NAME_KEY: &str = "tlsServerName";
/// Ours: `USER:PASSWORD` for the proxy, as in a URL. Many more may read the Cluster than its Secret.
const PROXY_LOGIN_KEY: &str = "proxyLogin";

/// It talks only to the cluster that has the spec's ID, if the spec has one.
pub fn member_client(cluster: &ClusterSpec, secret: &Value) -> Result<Client, ApiError> {
    client_for(cluster, member_config(cluster, secret)?)
}

/// The same, for the member's agent.
pub fn agent_client(cluster: &ClusterSpec, secret: &Value) -> Result<Client, ApiError> {
    client_for(cluster, Config { shares_connections: true, ..member_config(cluster, secret)? })
}

fn client_for(cluster: &ClusterSpec, config: Config) -> Result<Client, ApiError> {
    let identity = Arc::new(Identity::default());
    identity.expect(&cluster.id);
    Client::for_member(config, &cluster.proxy_header, identity)
}

/// Changes when [`member_client`] would make a different client.
pub fn member_digest(cluster: &ClusterSpec, secret: &Value) -> String {
    let ClusterSpec { id, api_endpoint, proxy_url, proxy_header, insecure_skip_tls_verification, .. } = cluster;
    digest::of(&(id, api_endpoint, proxy_url, proxy_header, insecure_skip_tls_verification, &secret["data"]))
}

pub fn member_config(cluster: &ClusterSpec, secret: &Value) -> Result<Config, ApiError> {
    let unusable = |what: &str| ApiError::bad_request(format!("{what}: join the cluster again"));
    let data = |key| BASE64_STANDARD.decode(secret.text(&["data", key])).unwrap_or_default();
    let endpoint = if cluster.api_endpoint.contains("://") {
        cluster.api_endpoint.clone()
    } else {
        format!("https://{}", cluster.api_endpoint)
    };
    let mut config = Config::new(endpoint.parse().map_err(|_| unusable("spec.apiEndpoint is not a URL"))?);
    let token = String::from_utf8(data(TOKEN_KEY)).ok().filter(|token| !token.trim().is_empty());
    config.login.token =
        Some(token.ok_or_else(|| unusable("the cluster's Secret is missing, or has no token"))?.trim().into());
    let authorities = Some(data(CA_KEY)).filter(|pem| !pem.trim_ascii().is_empty()).map(|pem| tls::certificates(&pem));
    config.root_cert = authorities
        .map(|all| all.ok_or_else(|| unusable("the caBundle of the cluster's Secret is not PEM")))
        .transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verification;
    config.tls_server_name = String::from_utf8(data(SERVER_NAME_KEY)).ok().filter(|name| !name.is_empty());
    if !cluster.proxy_url.is_empty() {
        let url = match String::from_utf8(data(PROXY_LOGIN_KEY)) {
            Ok(login) if !login.is_empty() && !cluster.proxy_url.contains('@') => {
                cluster.proxy_url.replacen("://", &format!("://{login}@"), 1)
            }
            _ => cluster.proxy_url.clone(),
        };
        config.proxy_url = Some(url.parse().map_err(|_| unusable("spec.proxyURL is not a URL"))?);
    }
    Ok(config)
}

/// The `data` of the Secret for a member: a token in base64, and whom `trusted` trusts, but none of its credentials.
pub fn member_secret_data(token: &str, trusted: &Config) -> Value {
    let bundle = trusted.root_cert.as_ref().map(|all| all.iter().map(|der| to_pem(der)).collect::<String>());
    let mut data = serde_json::json!({TOKEN_KEY: token});
    data.set(&[CA_KEY], bundle.map(|bundle| BASE64_STANDARD.encode(bundle)));
    data.set(&[SERVER_NAME_KEY], trusted.tls_server_name.as_ref().map(|name| BASE64_STANDARD.encode(name)));
    data.set(&[PROXY_LOGIN_KEY], proxy_login(trusted).map(|login| BASE64_STANDARD.encode(login)));
    data
}

/// A member's `spec.proxyURL`: the proxy that its kubeconfig names, without the login. Never the environment's.
pub fn member_proxy_url(config: &Config) -> Option<String> {
    let url = config.proxy_url.as_ref()?.to_string();
    Some(proxy_login(config).map_or(url.clone(), |login| url.replacen(&format!("{login}@"), "", 1)))
}

fn proxy_login(config: &Config) -> Option<&str> {
    Some(config.proxy_url.as_ref()?.authority()?.as_str().rsplit_once('@')?.0)
}
