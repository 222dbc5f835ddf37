//! Issues and checks service-account tokens. One is void as soon as its account, or an object it is bound to, is deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::Access;
use super::authentication::Bearer;
use super::reviews::{answer, question};
use crate::api::error::{ApiError, FieldError};
use crate::api::json::Json;
use crate::api::key::{Collection, ObjectKey};
use crate::api::object::Object;
use crate::api::user::User;
use crate::api::well_known::{SECRETS, SERVICE_ACCOUNTS};
use crate::api::{secret, time};
use crate::apiserver::pipeline::Request;
use crate::apiserver::response::Response;
use crate::pki::{Claims, Holder, Pki, Reference};
use crate::registry::{Registry, Target};
use crate::store::Cache;

const PODS: Collection = Collection::built_in("pods");
const NODES: Collection = Collection::built_in("nodes");

const DEFAULT_SECONDS: i64 = 3600;
const ALLOWED_SECONDS: std::ops::RangeInclusive<i64> = 600..=1 << 32;
const MAX_REMEMBERED: usize = 4096;

pub struct Tokens {
    pki: Arc<Pki>,
    /// By the token's hash. Checking a signature costs more than all the rest of a request.
    verified: RwLock<HashMap<Box<[u8]>, Arc<Claims>>>,
}

impl Tokens {
    pub fn new(pki: Arc<Pki>) -> Self {
        Self { pki, verified: RwLock::default() }
    }

    pub(super) async fn check(
        &self,
        registry: &Registry,
        token: &str,
        audiences: &[&str],
    ) -> Result<Bearer, &'static str> {
        let claims = self.claims(token).ok_or("the bearer token is not one that this server issued")?;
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
            return Err("the bearer token's service account, or the object that it is bound to, has been deleted");
        }
        Ok(Bearer { user: user(&claims), audiences })
    }

    fn claims(&self, token: &str) -> Option<Arc<Claims>> {
        let hash = digest(&SHA256, token.as_bytes());
        if let Some(claims) = self.verified.read().get(hash.as_ref()) {
            return Some(claims.clone());
        }
        let claims = Arc::new(self.pki.token_key.verify(token)?);
        let mut verified = self.verified.write();
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(hash.as_ref().into(), claims.clone());
        Some(claims)
    }
}

fn is_live(cache: &Cache, claims: &Claims, token: &str) -> bool {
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

impl Access {
    /// Answers a TokenRequest.
    pub async fn issue_token(
        &self,
        registry: &Registry,
        request: &Request,
        target: &Target,
    ) -> Result<Response, ApiError> {
        const GROUP: &str = "authentication.k8s.io";
        let mut body = question(request, &format!("{GROUP}/v1"), "TokenRequest")?;
        let seconds = body.at(&["spec", "expirationSeconds"]).as_i64().unwrap_or(DEFAULT_SECONDS);
        if !ALLOWED_SECONDS.contains(&seconds) {
            let error =
                FieldError::invalid("spec.expirationSeconds", seconds, "must be from 10 minutes to 2^32 seconds");
            return Err(ApiError::invalid(GROUP, "TokenRequest", &target.name, &[error]));
        }
        registry.sync().await?;
        let mut claims = Claims::new(holder(registry.cache(), target, body.at(&["spec", "boundObjectRef"]))?);
        let end = Timestamp::from_second(Timestamp::now().as_second() + seconds).map_err(ApiError::internal)?;
        claims.exp = Some(end.as_second());
        if let audiences @ [_, ..] = body.items(&["spec", "audiences"]) {
            claims.aud = audiences.iter().filter_map(Value::as_str).map(Into::into).collect();
        }
        let token = match request.query.get("dryRun") {
            Some(_) => String::new(),
            None => self.tokens.pki.token_key.sign(&claims).map_err(ApiError::internal)?,
        };
        body.set(
            &["metadata"],
            json!({"name": target.name, "namespace": target.namespace, "creationTimestamp": time::now()}),
        );
        body.set(&["spec", "audiences"], claims.aud);
        body.set(&["spec", "expirationSeconds"], seconds);
        answer(request, body, json!({"token": token, "expirationTimestamp": time::format(end)}))
    }
}

/// The account that `target` names, with the object that `bound` refers to unless it is null.
fn holder(cache: &Cache, target: &Target, bound: &Value) -> Result<Holder, ApiError> {
    let find = |key: &ObjectKey| cache.get(key).ok_or_else(|| ApiError::not_found(key));
    let account = Reference { name: target.name.clone(), uid: find(&target.key())?.meta.uid.to_string() };
    let mut holder = Holder { namespace: target.namespace.clone(), account, ..Holder::default() };
    let (name, uid) = (bound.text(&["name"]), bound.text(&["uid"]));
    let (key, slot) = match (bound.text(&["apiVersion"]), bound.text(&["kind"])) {
        _ if bound.is_null() => return Ok(holder),
        ("v1" | "", "Secret") => (SECRETS.key(&target.namespace, name), &mut holder.secret),
        ("v1" | "", "Pod") => (PODS.key(&target.namespace, name), &mut holder.pod),
        ("v1" | "", "Node") => (NODES.key("", name), &mut holder.node),
        (_, kind) => {
            return Err(ApiError::bad_request(format!(
                "a token can be bound to a Secret, Pod or Node, not a {kind:?}"
            )));
        }
    };
    let object = find(&key)?;
    if !uid.is_empty() && *uid != *object.meta.uid {
        return Err(ApiError::conflict(
            &key,
            format!("the UID in the bound object reference ({uid}) is not the object's"),
        ));
    }
    if key.collection == PODS
        && object.value().at(&["spec", "serviceAccountName"]).as_str().unwrap_or("default") != target.name
    {
        return Err(ApiError::bad_request(format!(
            "the pod {name:?} does not run as the service account {:?}",
            target.name
        )));
    }
    *slot = Some(Reference { name: name.into(), uid: object.meta.uid.to_string() });
    Ok(holder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::well_known::NAMESPACES;
    use crate::pki::ISSUER;
    use crate::store::Store;

    #[tokio::test]
    async fn a_token_ends_with_its_time_its_audience_or_its_account() {
        let dir = tempfile::tempdir().unwrap();
        let tokens = Tokens::new(Arc::new(Pki::open(dir.path(), &[]).unwrap()));
        let registry = Registry::open(Store::temporary()).await.unwrap();
        registry.ensure(NAMESPACES.key("", "a"), json!({})).await.unwrap();
        let key = SERVICE_ACCOUNTS.key("a", "ci");
        let stored = registry.insert(&key, json!({})).await.unwrap();
        let token = |seconds: i64| {
            let account = Reference { name: "ci".into(), uid: stored.meta.uid.to_string() };
            let mut claims = Claims::new(Holder { namespace: "a".into(), account, ..Holder::default() });
            claims.exp = Some(Timestamp::now().as_second() + seconds);
            tokens.pki.token_key.sign(&claims).unwrap()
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
