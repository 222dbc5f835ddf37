//! Checks service-account tokens. One is void as soon as its account, or an object it is bound to, is deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use flotilla_api::key::Collection;
use flotilla_api::object::Object;
use flotilla_api::secret;
use flotilla_api::user::User;
use flotilla_api::well_known::{SECRETS, SERVICE_ACCOUNTS};
use flotilla_pki::{Claims, Holder, Pki, Reference};
use flotilla_store::Cache;
use flotilla_store::registry::Registry;
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::Credential;
use super::authentication::Bearer;

pub(super) const PODS: Collection = Collection::built_in("pods");
pub(super) const NODES: Collection = Collection::built_in("nodes");

pub(super) const DELETED: &str =
    "the bearer token's service account, or the object that it is bound to, has been deleted";
const MAX_REMEMBERED: usize = 4096;

pub struct Tokens {
    pub(super) pki: watch::Receiver<Arc<Pki>>,
    /// By the token's hash. Checking a signature costs more than all the rest of a request.
    verified: RwLock<HashMap<Box<[u8]>, Verified>>,
}

#[derive(Clone)]
struct Verified {
    claims: Arc<Claims>,
    key: Arc<str>,
}

impl Tokens {
    pub fn new(pki: watch::Receiver<Arc<Pki>>) -> Self {
        Self { pki, verified: RwLock::default() }
    }

    pub(super) async fn check(
        &self,
        registry: &Registry,
        token: &str,
        audiences: &[&str],
    ) -> Result<Bearer, &'static str> {
        let unknown = "the bearer token is not one that this server issued, or its key has been replaced";
        let Verified { claims, key } = self.verify(token).ok_or(unknown)?;
        if claims.exp.is_some_and(|end| end <= Timestamp::now().as_second()) {
            return Err("the bearer token has expired");
        }
        let audiences = Vec::from_iter(claims.aud.iter().filter(|one| audiences.contains(&one.as_str())).cloned());
        if audiences.is_empty() {
            return Err("the bearer token is for another audience");
        }
        // Another replica may have made the account a moment ago.
        let holds = || is_live(registry.cache(), &claims, token);
        if !(holds() || registry.sync().await.is_ok() && holds()) {
            return Err(DELETED);
        }
        Ok(Bearer {
            user: user(&claims),
            audiences,
            credential: Credential::ServiceAccount { claims, token: token.into(), key },
        })
    }

    fn verify(&self, token: &str) -> Option<Verified> {
        let (hash, pki) = (digest(&SHA256, token.as_bytes()), self.pki.borrow().clone());
        if let Some(known) = self.verified.read().get(hash.as_ref()) {
            return pki.token_key.trusted_ids().any(|id| id == &*known.key).then(|| known.clone());
        }
        let (claims, key) = pki.token_key.verify(token)?;
        let (found, mut verified) = (Verified { claims: claims.into(), key: key.into() }, self.verified.write());
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(hash.as_ref().into(), found.clone());
        Some(found)
    }
}

pub(super) fn is_live(cache: &Cache, claims: &Claims, token: &str) -> bool {
    let Holder { namespace, account, secret, pod, node } = &claims.holder;
    let find = |collection: Collection, namespace: &str, wanted: &Reference| {
        let object = cache.get(&collection.key(namespace, &wanted.name));
        object.filter(|object| *object.meta.uid == wanted.uid && !object.is_deleting())
    };
    // A token that never expires holds only while its Secret still carries it, so that it can be replaced.
    let carries = |stored: Arc<Object>| claims.exp.is_some() || secret::text(&stored.value(), "token") == token;
    find(SERVICE_ACCOUNTS, namespace, account).is_some()
        && secret.as_ref().is_none_or(|secret| find(SECRETS, namespace, secret).is_some_and(carries))
        && pod.as_ref().is_none_or(|pod| find(PODS, namespace, pod).is_some())
        && node.as_ref().is_none_or(|node| find(NODES, "", node).is_some())
}

fn user(Claims { sub, jti, holder, .. }: &Claims) -> User {
    let mut extra = BTreeMap::new();
    let mut note = |key: &str, value: String| extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value]);
    note("credential-id", format!("JTI={jti}"));
    for (kind, bound) in [("pod", &holder.pod), ("node", &holder.node)] {
        if let Some(Reference { name, uid }) = bound.clone() {
            note(&format!("{kind}-name"), name);
            note(&format!("{kind}-uid"), uid);
        }
    }
    User { username: sub.clone(), uid: holder.account.uid.clone(), groups: groups(&holder.namespace), extra }
}

pub fn groups(namespace: &str) -> Vec<String> {
    vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]
}

/// The namespace and name of the service account that a user name stands for.
pub fn of_user(username: &str) -> Option<(&str, &str)> {
    let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    (!namespace.is_empty() && !name.is_empty() && !name.contains(':')).then_some((namespace, name))
}

#[cfg(test)]
mod tests {
    use flotilla_api::well_known::NAMESPACES;
    use flotilla_pki::ISSUER;
    use flotilla_store::Store;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_token_ends_with_its_time_its_audience_or_its_account() {
        let dir = tempfile::tempdir().unwrap();
        let tokens = Tokens::new(watch::channel(Arc::new(Pki::open(dir.path(), &[]).unwrap())).1);
        let registry = Registry::open(Store::temporary()).await.unwrap();
        registry.ensure(NAMESPACES.key("", "a"), json!({})).await.unwrap();
        let key = SERVICE_ACCOUNTS.key("a", "ci");
        let stored = registry.insert(&key, json!({})).await.unwrap();
        let token = |seconds: i64| {
            let account = Reference { name: "ci".into(), uid: stored.meta.uid.to_string() };
            let mut claims = Claims::new(Holder { namespace: "a".into(), account, ..Holder::default() });
            claims.exp = Some(Timestamp::now().as_second() + seconds);
            tokens.pki.borrow().token_key.sign(&claims).unwrap()
        };
        let check =
            async |token: &str, audience| tokens.check(&registry, token, &[audience]).await.map(|it| it.user.username);

        let valid = token(600);
        assert_eq!(check(&valid, ISSUER).await.unwrap(), "system:serviceaccount:a:ci");
        assert!(check(&valid, "vault").await.unwrap_err().contains("audience"));
        assert!(check(&token(-1), ISSUER).await.unwrap_err().contains("expired"));
        assert!(check(&valid[1..], ISSUER).await.unwrap_err().contains("not one that this server issued"));
        registry.remove(&stored).await.unwrap();
        registry.insert(&key, json!({})).await.unwrap();
        assert!(check(&valid, ISSUER).await.unwrap_err().contains("deleted"));
    }
}
