//! Fills the Secrets that ask for a service account's token, and removes token Secrets that have become void.
//!
//! A Secret is removed only on evidence: it holds a token of ours for an account that is gone, or a bootstrap token
//! past its time. One that came before its account waits, and one exported from another cluster is left alone.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::secret::{self, BOOTSTRAP_TOKEN, SERVICE_ACCOUNT_TOKEN};
use flotilla_api::well_known::{SECRETS, SERVICE_ACCOUNTS};
use flotilla_pki::{Claims, Holder, Pki, Reference};
use flotilla_queue::Queue;
use flotilla_store::Mirror;
use flotilla_store::registry::Registry;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{WORKERS, trouble};

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub async fn run(registry: &Registry, pki: &Pki) {
    let queue = Queue::new("token-secrets");
    // Each token Secret, and the name of its account.
    let tokens = Mirror::new(registry.cache(), &[SECRETS], |stored| {
        is_token(stored).then(|| stored.value().annotation(ACCOUNT_NAME).unwrap_or_default().to_owned())
    });
    let secrets = queue.clone();
    let _observer = registry.cache().observe_from(&[SECRETS], move |change| {
        let key = change.key();
        if key.collection == SECRETS && tokens.get(key).is_some() {
            secrets.add(key.clone());
        } else if key.collection == SERVICE_ACCOUNTS {
            let all = tokens.all();
            let here = all.range(SECRETS.key(&key.namespace, "")..).take_while(|(it, _)| it.namespace == key.namespace);
            here.filter(|(_, account)| ***account == *key.name).for_each(|(secret, _)| secrets.add(secret.clone()));
        }
    });
    trouble::run(registry, &queue, WORKERS, |key| turn(registry, pki, &queue, key)).await;
}

fn is_token(stored: &Object) -> bool {
    #[derive(Deserialize)]
    struct Head {
        r#type: String,
    }
    stored.parse::<Head>().is_ok_and(|head| match head.r#type.as_str() {
        BOOTSTRAP_TOKEN => &*stored.key.namespace == "kube-system",
        other => other == SERVICE_ACCOUNT_TOKEN,
    })
}

async fn turn(registry: &Registry, pki: &Pki, queue: &Queue<ObjectKey>, key: ObjectKey) -> Result<(), ApiError> {
    let Some(stored) = registry.cache().get(&key).filter(|it| is_token(it) && !it.is_deleting()) else { return Ok(()) };
    let mut value = stored.value();
    if value["type"] == BOOTSTRAP_TOKEN {
        let Some(end) = secret::bootstrap_expiry(&value) else { return Ok(()) };
        let Ok(left) = Duration::try_from(end.duration_since(Timestamp::now())) else {
            return registry.remove(&stored).await;
        };
        queue.add_after(key, left);
        return Ok(());
    }

    let account =
        registry.cache().get(&SERVICE_ACCOUNTS.key(&key.namespace, value.annotation(ACCOUNT_NAME).unwrap_or_default()));
    let account =
        account.filter(|it| value.annotation(ACCOUNT_UID).is_none_or(|uid| uid.is_empty() || *uid == *it.meta.uid));
    let Some(account) = account else {
        let is_ours = pki.token_key.verify(&secret::text(&value, "token")).is_some_and(|(claims, _)| {
            let Holder { account, secret, .. } = claims.holder;
            let live = registry.cache().get(&SERVICE_ACCOUNTS.key(&key.namespace, &account.name));
            secret == Some(reference(&stored)) && live.is_none_or(|live| reference(&live) != account)
        });
        return if is_ours { registry.remove(&stored).await } else { Ok(()) };
    };
    fill(&mut value, &stored, &account, pki)?;
    registry.replace(&stored, value).await.map(drop)
}

fn fill(value: &mut Value, stored: &Object, account: &Object, pki: &Pki) -> Result<(), ApiError> {
    let namespace = stored.key.namespace.to_string();
    value.set(&["metadata", "annotations", ACCOUNT_UID], &*account.meta.uid);
    secret::set_text(value, "ca.crt", pki.ca.bundle_pem());
    secret::set_text(value, "namespace", &namespace);
    let token = secret::text(value, "token");
    // After a rotation, but not before the old key is void: a token holds only while its Secret carries it.
    let is_void = flotilla_pki::peek_at_token(&token).is_some_and(|(claims, _)| {
        claims.holder.secret == Some(reference(stored)) && pki.token_key.verify(&token).is_none()
    });
    if token.is_empty() || is_void {
        let holder =
            Holder { namespace, account: reference(account), secret: Some(reference(stored)), ..Holder::default() };
        secret::set_text(value, "token", &pki.token_key.sign(&Claims::new(holder)).map_err(ApiError::internal)?);
    }
    Ok(())
}

fn reference(object: &Object) -> Reference {
    Reference { name: object.key.name.to_string(), uid: object.meta.uid.to_string() }
}
