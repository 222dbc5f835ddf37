//! How to reach a member, from its Cluster and the Secret that the Cluster names.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flotilla_api::codec::to_pem;
use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::ClusterSpec;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::{Client, Identity};

/// The Secret's keys, as karmadactl writes them.
const TOKEN_KEY: &str = "token";
const CA_KEY: &str = "caBundle";
/// Ours: the name that the member's certificate must have, where that is not the endpoint's host.
const SERVER_NAME_KEY: &str = "tlsServerName";

/// It talks only to the cluster that has the spec's ID, if the spec has one.
pub fn member_client(cluster: &ClusterSpec, secret: &Value) -> Result<Client, ApiError> {
    let identity = Arc::new(Identity::default());
    identity.expect(&cluster.id);
    Client::for_member(member_config(cluster, secret)?, &cluster.proxy_header, identity)
}

/// Changes when [`member_client`] would make a different client.
pub fn member_digest(cluster: &ClusterSpec, secret: &Value) -> String {
    let ClusterSpec { id, api_endpoint, proxy_url, proxy_header, insecure_skip_tls_verification, .. } = cluster;
    digest::of(&(id, api_endpoint, proxy_url, proxy_header, insecure_skip_tls_verification, &secret["data"]))
}

fn member_config(cluster: &ClusterSpec, secret: &Value) -> Result<kube::Config, ApiError> {
    let unusable = |what: &str| ApiError::bad_request(format!("{what}: join the cluster again"));
    let data = |key| BASE64_STANDARD.decode(secret.text(&["data", key])).unwrap_or_default();
    let endpoint = if cluster.api_endpoint.contains("://") {
        cluster.api_endpoint.clone()
    } else {
        format!("https://{}", cluster.api_endpoint)
    };
    let mut config = kube::Config::new(endpoint.parse().map_err(|_| unusable("spec.apiEndpoint is not a URL"))?);
    let token = String::from_utf8(data(TOKEN_KEY)).ok().filter(|token| !token.trim().is_empty());
    config.auth_info.token =
        Some(token.ok_or_else(|| unusable("the cluster's Secret is missing, or has no token"))?.trim().into());
    let authorities: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&data(CA_KEY)).map(|one| one.map(|one| one.to_vec())).collect();
    config.root_cert = Some(authorities.map_err(|_| unusable("the caBundle of the cluster's Secret is not PEM"))?)
        .filter(|all| !all.is_empty());
    config.accept_invalid_certs = cluster.insecure_skip_tls_verification;
    config.tls_server_name = String::from_utf8(data(SERVER_NAME_KEY)).ok().filter(|name| !name.is_empty());
    if !cluster.proxy_url.is_empty() {
        config.proxy_url = Some(cluster.proxy_url.parse().map_err(|_| unusable("spec.proxyURL is not a URL"))?);
    }
    Ok(config)
}

/// The `data` of the Secret for a member: a token in base64, and whom `trusted` trusts, but none of its credentials.
pub fn member_secret_data(token: &str, trusted: &kube::Config) -> Value {
    let bundle = trusted.root_cert.as_ref().map(|all| all.iter().map(|der| to_pem(der)).collect::<String>());
    let mut data = serde_json::json!({TOKEN_KEY: token});
    data.set(&[CA_KEY], bundle.map(|bundle| BASE64_STANDARD.encode(bundle)));
    data.set(&[SERVER_NAME_KEY], trusted.tls_server_name.as_ref().map(|name| BASE64_STANDARD.encode(name)));
    data
}
