//! Issues service-account tokens. Each has an end, and can be bound to an object that it must not outlive.

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::time;
use flotilla_api::well_known::SECRETS;
use flotilla_pki::{Claims, Holder, Reference};
use flotilla_store::Cache;
use flotilla_store::registry::{Registry, Target};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Access;
use super::reviews::{answer, question};
use super::service_account::{NODES, PODS};
use crate::pipeline::Request;
use crate::response::Response;

const DEFAULT_SECONDS: i64 = 3600;
const ALLOWED_SECONDS: std::ops::RangeInclusive<i64> = 600..=1 << 32;

impl Access {
    /// Answers a TokenRequest.
    pub async fn issue_token(
        &self,
        registry: &Registry,
        request: &Request,
        target: &Target,
    ) -> Result<Response, ApiError> {
        const GROUP: &str = "authentication.k8s.io";
        let mut body = question(request, &format!("{GROUP}/v1"), "TokenRequest").await?;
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
            None => self.tokens.pki.borrow().token_key.sign(&claims).map_err(ApiError::internal)?,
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
