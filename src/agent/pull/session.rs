//! The agent's life, as one session for each credential. A session ends when its credential is replaced or refused.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::error::ApiError;
use flotilla_client::{Client, Config, Identity};
use futures::future::LocalBoxFuture;

use super::contact::Contact;
use super::credential::Credential;
use super::{Storage, delivery, renewal};
use crate::estimator::Estimators;
use crate::{Endings, Thresholds, tunnel};

/// Between looks at the storage, where registering again puts a new credential.
const PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Runs until it is dropped. It fails only for a mistake in how it was started.
pub fn run(storage: &Storage, member_config: Config, thresholds: Thresholds) -> LocalBoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let missing =
            || format!("there is no credential in {storage}: run the command that `flotilla token create` prints");
        let mut credential = storage.load().await?.with_context(missing)?;
        let (mut pause, endings) = (PAUSE, Endings::default());
        loop {
            let refusal = match session(&credential, storage, &member_config, thresholds, &endings).await? {
                End::Replaced(new) => {
                    (credential, pause) = (new, PAUSE);
                    continue;
                }
                End::Refused(error) => error,
            };
            if pause == PAUSE {
                let cluster = &credential.cluster;
                tracing::error!(
                    cluster,
                    %refusal,
                    "the hub no longer accepts this agent, so it leaves the member as it is. It keeps trying, \
                     since a CA may be changing node by node. If this lasts and the cluster was not unjoined, register \
                     it again with a token from `flotilla token create --cluster-name {cluster}`"
                );
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            if let Some(stored) = successor(&credential, storage).await {
                (credential, pause) = (stored, PAUSE);
            }
        }
    })
}

enum End {
    Replaced(Credential),
    Refused(ApiError),
}

async fn session(
    credential: &Credential,
    storage: &Storage,
    member_config: &Config,
    thresholds: Thresholds,
    endings: &Endings,
) -> Result<End> {
    let sharing = |config| Config { shares_connections: true, ..config };
    let replicas = Vec::from_iter(credential.replicas()?.into_iter().map(sharing));
    let count = replicas.len();
    let (hub, identity) = (Client::across(replicas)?, Arc::new(Identity::default()));
    let member = Client::for_member(sharing(member_config.clone()), &Default::default(), identity.clone())?;
    let contact = Arc::new(Contact::new(hub, &credential.cluster));
    let estimators = Arc::new(Estimators::default());
    let tunnel =
        tunnel::run(&credential.cluster, &contact.hub, member_config.clone(), identity.clone(), estimators.clone());
    tokio::select! {
        refusal = contact.keep(count) => Ok(End::Refused(refusal)),
        renewed = renewal::when_due(&contact, credential, storage) => Ok(End::Replaced(renewed)),
        stored = successor_while_away(&contact, credential, storage) => Ok(End::Replaced(stored)),
        mistake = delivery::run(&contact, &member, &identity, thresholds, endings, &estimators) => Err(mistake),
        Err(error) = tunnel => Err(error.into()),
    }
}

/// A hub with a new CA or a new address never gets to refuse the old credential: it only seems to be away.
async fn successor_while_away(contact: &Contact, held: &Credential, storage: &Storage) -> Credential {
    loop {
        tokio::time::sleep(PAUSE).await;
        if contact.is_away()
            && let Some(stored) = successor(held, storage).await
        {
            return stored;
        }
    }
}

/// The stored credential, if it is another one and can be used.
async fn successor(held: &Credential, storage: &Storage) -> Option<Credential> {
    let stored = storage.load().await.ok()?.filter(|stored| stored.to_yaml() != held.to_yaml())?;
    Client::across(stored.replicas().ok()?).ok()?;
    tracing::info!(cluster = stored.cluster, "the stored credential has changed, and is used from now on");
    Some(stored)
}
