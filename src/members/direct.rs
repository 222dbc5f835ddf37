//! The client for a member that the hub dials on a user's behalf. It has the impersonator's token, never the hub's.
//!
//! It is made anew when anything that went into it changes.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{ClusterSpec, LocalSecretReference, SyncMode};
use flotilla_api::object::Object;
use flotilla_api::well_known::SECRETS;
use flotilla_client::{Client, member_client, member_digest};
use flotilla_store::Cache;
use parking_lot::Mutex;
use serde_json::Value;

/// A client, with the digest of what went into it.
#[derive(Default)]
pub struct Direct(Mutex<Option<(String, Client)>>);

/// Whether a pull cluster says how to dial it, as Karmada's agent does.
pub fn is_offered(spec: &ClusterSpec) -> bool {
    !spec.api_endpoint.is_empty() && (spec.secret_ref.is_some() || spec.impersonator_secret_ref.is_some())
}

impl Direct {
    pub fn client(&self, cache: &Cache, cluster: &Object, spec: &ClusterSpec) -> Result<Client, ApiError> {
        let read = |field: &str, reference: &Option<LocalSecretReference>| {
            let unset = || ApiError::unavailable(format!("it has no spec.{field}: join the cluster again"));
            secret(cache, cluster, spec, reference.as_ref().ok_or_else(unset)?).map(|secret| secret.value())
        };
        let impersonator = read("impersonatorSecretRef", &spec.impersonator_secret_ref)?;
        // The hub's own Secret says whom to trust. Karmada's agent may leave it out.
        let mut secret = if spec.secret_ref.is_some() { read("secretRef", &spec.secret_ref)? } else { Value::Null };
        secret.set(&["data", "token"], impersonator["data"]["token"].clone());
        // The impersonator has no right to read which cluster it has reached.
        let spec = &ClusterSpec { id: String::new(), ..spec.clone() };
        let (digest, mut slot) = (member_digest(spec, &secret), self.0.lock());
        match &*slot {
            Some((known, client)) if *known == digest => Ok(client.clone()),
            _ => Ok(slot.insert((digest, member_client(spec, &secret)?)).1.clone()),
        }
    }
}

fn secret(
    cache: &Cache,
    cluster: &Object,
    spec: &ClusterSpec,
    LocalSecretReference { namespace, name }: &LocalSecretReference,
) -> Result<Arc<Object>, ApiError> {
    let unusable = |why| ApiError::unavailable(format!("its Secret {namespace}/{name} {why}: join the cluster again"));
    let secret = cache.get(&SECRETS.key(namespace, name)).ok_or_else(|| unusable("is missing"))?;
    // An agent writes its own Cluster, and could have another cluster's token sent to an address of its choice.
    let is_owned = secret.meta.owner_references.iter().any(|owner| *owner.uid == *cluster.meta.uid);
    if spec.sync_mode == SyncMode::Pull && !is_owned {
        Err(unusable("is not owned by this Cluster"))
    } else {
        Ok(secret)
    }
}
