//! Admission of CertificateSigningRequests. One records who really sent it, never changes after that, and is decided
//! once, by someone who may approve for its signer.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::json::Json;
use flotilla_api::time;
use flotilla_pki::{CLIENT_SIGNER, MASTERS, SigningRequest};
use flotilla_store::registry::Attempt;
use serde_json::Value;

use super::rbac::Rbac;
use crate::action::{Action, ResourceTarget};

pub const GROUP: &str = "certificates.k8s.io";
const KIND: &str = "CertificateSigningRequest";

const CONDITIONS: &[&str] = &["status", "conditions"];
const CERTIFICATE: &[&str] = &["status", "certificate"];
const SHORTEST_SECONDS: i64 = 600;

/// Fills in what the server decides. Returns whether `new` is a signing request at all.
pub fn complete(attempt: Attempt, new: &mut Value) -> bool {
    if !attempt.target.resource.is(GROUP, KIND) {
        return false;
    }
    let Some(old) = attempt.old else {
        let user = serde_json::json!(attempt.request.user);
        for field in ["username", "uid", "groups", "extra"] {
            new.set(&["spec", field], user[field].clone());
        }
        return true;
    };
    new.set(&["spec"], old["spec"].clone());
    if attempt.target.subresource == "approval" {
        new.set(CERTIFICATE, old.at(CERTIFICATE).clone());
    }
    for condition in new.items_mut(CONDITIONS) {
        let earlier = conditions(old, condition.text(&["type"])).next().unwrap_or(&Value::Null);
        for field in ["lastUpdateTime", "lastTransitionTime"] {
            if condition[field].is_null() {
                condition.set(&[field], earlier[field].as_str().map_or_else(time::now, Into::into));
            }
        }
    }
    true
}

pub fn check(rbac: &Rbac, attempt: Attempt, new: &Value) -> Result<(), ApiError> {
    if !attempt.target.resource.is(GROUP, KIND) {
        return Ok(());
    }
    let key = attempt.target.key();
    let invalid = |error| ApiError::invalid(GROUP, KIND, &key.name, &[error]);
    let signer = new.text(&["spec", "signerName"]);
    let Some(old) = attempt.old else {
        let request = check_spec(&new["spec"]).map_err(invalid)?;
        if signer == CLIENT_SIGNER && request.subject.groups.iter().any(|group| group == MASTERS) {
            return Err(ApiError::refused(&key, format!("use of {signer} signer with {MASTERS} group is not allowed")));
        }
        return Ok(());
    };
    if old["status"] == new["status"] {
        return Ok(());
    }
    let is_approval = attempt.target.subresource == "approval";
    check_status(old, new, is_approval).map_err(invalid)?;

    let verb = if is_approval { "approve" } else { "sign" };
    let on = |name: &str| Action::on(verb, ResourceTarget::new(GROUP, "signers").named(name));
    let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
    if [signer, &whole_domain].into_iter().any(|name| rbac.allows(&attempt.request.user, &on(name))) {
        return Ok(());
    }
    Err(ApiError::refused(&key, format!("user not permitted to {verb} requests with signerName {signer:?}")))
}

fn check_spec(spec: &Value) -> Result<SigningRequest, FieldError> {
    let signer = spec.text(&["signerName"]);
    if !signer.split_once('/').is_some_and(|(domain, path)| domain.contains('.') && !path.is_empty()) {
        return Err(FieldError::invalid(
            "spec.signerName",
            signer,
            format!("must be a domain and a path, such as {CLIENT_SIGNER}"),
        ));
    }
    if spec.items(&["usages"]).is_empty() {
        return Err(FieldError::required("spec.usages", ""));
    }
    if let Some(seconds @ ..SHORTEST_SECONDS) = spec["expirationSeconds"].as_i64() {
        return Err(FieldError::invalid("spec.expirationSeconds", seconds, "may not be less than 600 seconds"));
    }
    let pem = BASE64_STANDARD.decode(spec.text(&["request"])).unwrap_or_default();
    // Not quoted: what was sent by mistake may be the private key.
    SigningRequest::parse(&pem)
        .map_err(|why| FieldError::new("spec.request", "FieldValueInvalid", "Invalid value", why))
}

fn check_status(old: &Value, new: &Value, is_approval: bool) -> Result<(), FieldError> {
    let forbidden = |why: String| Err(FieldError::forbidden("status.conditions", why));
    let count = |object, kind| conditions(object, kind).count();
    for kind in ["Approved", "Denied", "Failed"] {
        if count(new, kind) < count(old, kind) {
            return forbidden(format!("updates may not remove a condition of type {kind:?}"));
        }
        if count(new, kind) > 1 || conditions(new, kind).any(|condition| condition["status"] != "True") {
            return forbidden(format!("a condition of type {kind:?} must be given once, with status \"True\""));
        }
        if kind != "Failed" && !is_approval && conditions(old, kind).ne(conditions(new, kind)) {
            return forbidden(format!("a condition of type {kind:?} is set only through the approval subresource"));
        }
    }
    if count(new, "Approved") + count(new, "Denied") > 1 {
        return forbidden("Approved and Denied conditions are mutually exclusive".into());
    }
    if !old.text(CERTIFICATE).is_empty() && old.at(CERTIFICATE) != new.at(CERTIFICATE) {
        return Err(FieldError::forbidden("status.certificate", "updates may not modify existing certificate content"));
    }
    Ok(())
}

fn conditions<'a>(object: &'a Value, kind: &str) -> impl Iterator<Item = &'a Value> {
    object.items(CONDITIONS).iter().filter(move |condition| condition["type"] == kind)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_decided_once_and_only_through_approval() {
        let with = |kinds: &str| {
            let conditions = kinds.split_whitespace().map(|kind| json!({"type": kind, "status": "True"}));
            json!({"status": {"conditions": Vec::from_iter(conditions)}})
        };
        let cases = [
            ("", "Approved", true, true),
            ("", "Approved", false, false),
            ("Approved", "Approved Failed", false, true),
            ("Approved", "Denied", true, false),
            ("Denied", "Denied Approved", true, false),
            ("Approved", "Approved Approved", true, false),
            ("Approved Failed", "Approved", false, false),
        ];
        for (old, new, is_approval, accepted) in cases {
            assert_eq!(check_status(&with(old), &with(new), is_approval).is_ok(), accepted, "{old} to {new}");
        }
    }
}
