//! Signs approved CertificateSigningRequests for client certificates, and clears old requests away.
//!
//! Approval is not enough for `system:masters`: a certificate cannot be revoked, and no role limits that group.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::time;
use flotilla_pki::{Authority, CLIENT_SIGNER, MASTERS, SigningRequest, Usage};
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{WORKERS, trouble};

const REQUESTS: Collection = Collection::built_in("certificatesigningrequests.certificates.k8s.io");
const CONDITIONS: &[&str] = &["status", "conditions"];
const CERTIFICATE: &[&str] = &["status", "certificate"];

const LONGEST: Duration = Duration::from_hours(365 * 24);
const KEEP_FINISHED: SignedDuration = SignedDuration::from_hours(1);
const KEEP_PENDING: SignedDuration = SignedDuration::from_hours(24);

pub async fn run(registry: &Registry, ca: &Authority) {
    let queue = Queue::new("signer");
    let requests = queue.clone();
    let _observer = registry.cache().observe_from(&[REQUESTS], move |change| {
        if change.key().collection == REQUESTS {
            requests.add(change.key().clone());
        }
    });
    trouble::run(registry, &queue, WORKERS, |key| turn(registry, ca, &queue, key)).await;
}

async fn turn(registry: &Registry, ca: &Authority, queue: &Queue<ObjectKey>, key: ObjectKey) -> Result<(), ApiError> {
    let Some(stored) = registry.cache().get(&key) else { return Ok(()) };
    let mut request = stored.value();
    if request["spec"]["signerName"] == CLIENT_SIGNER && has(&request, "Approved") && !is_finished(&request) {
        match sign(&request["spec"], ca) {
            Ok(pem) => request.set(CERTIFICATE, BASE64_STANDARD.encode(pem)),
            Err(why) => {
                let failure = json!({
                    "type": "Failed", "status": "True", "reason": "SignerValidationFailure", "message": why,
                    "lastUpdateTime": time::now(), "lastTransitionTime": time::now(),
                });
                request.set(CONDITIONS, [request.items(CONDITIONS), &[failure]].concat());
            }
        }
        return registry.replace(&stored, request).await.map(drop);
    }
    match time_left(&request).map(Duration::try_from) {
        Some(Ok(left)) => queue.add_after(key, left),
        Some(Err(_)) => registry.remove(&stored).await?,
        None => {}
    }
    Ok(())
}

fn sign(spec: &Value, ca: &Authority) -> Result<String, String> {
    let request = SigningRequest::parse(&BASE64_STANDARD.decode(spec.text(&["request"])).unwrap_or_default())?;
    if request.subject.groups.iter().any(|group| group == MASTERS) {
        return Err(format!("no certificate is issued for the group {MASTERS}"));
    }
    let mut usages = Vec::new();
    for usage in spec.items(&["usages"]) {
        match usage.as_str() {
            Some("client auth") => {}
            Some("digital signature") => usages.push(Usage::DigitalSignature),
            Some("key encipherment") => usages.push(Usage::KeyEncipherment),
            _ => return Err(format!("invalid usage for client certificate: {usage}")),
        }
    }
    if !spec.items(&["usages"]).iter().any(|usage| usage == "client auth") {
        return Err("missing required usage for client certificate: client auth".into());
    }
    let lifetime = spec["expirationSeconds"].as_u64().map_or(LONGEST, Duration::from_secs).min(LONGEST);
    request.sign(ca, &usages, lifetime).map_err(|error| error.to_string())
}

/// How much longer a request is kept.
fn time_left(request: &Value) -> Option<SignedDuration> {
    let decided = request.items(CONDITIONS).iter().filter_map(|it| time::parse(it.text(&["lastUpdateTime"]))).max();
    let (since, keep) = match decided.filter(|_| is_finished(request)) {
        Some(decided) => (decided, KEEP_FINISHED),
        None => (time::parse(request.text(&["metadata", "creationTimestamp"]))?, KEEP_PENDING),
    };
    Some(keep - Timestamp::now().duration_since(since))
}

fn is_finished(request: &Value) -> bool {
    has(request, "Denied") || has(request, "Failed") || !request.text(CERTIFICATE).is_empty()
}

fn has(request: &Value, kind: &str) -> bool {
    request.items(CONDITIONS).iter().any(|condition| condition["type"] == kind && condition["status"] == "True")
}

#[cfg(test)]
mod tests {
    use flotilla_pki::Pki;
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;

    #[test]
    fn only_plain_client_certificates_are_signed() {
        let dir = tempfile::tempdir().unwrap();
        let pki = Pki::open(dir.path(), &[]).unwrap();
        let cases = [
            ("dev", json!(["client auth", "digital signature"]), true),
            (MASTERS, json!(["client auth"]), false),
            ("dev", json!(["client auth", "server auth"]), false),
            ("dev", json!(["client auth", "cert sign"]), false),
            ("dev", json!(["digital signature"]), false),
        ];
        for (group, usages, signed) in cases {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::OrganizationName, group);
            let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
            let spec = json!({"request": BASE64_STANDARD.encode(pem), "usages": usages});
            assert_eq!(sign(&spec, &pki.ca).is_ok(), signed, "{group} {usages}");
        }
    }

    #[test]
    fn a_finished_request_is_kept_for_an_hour_and_a_pending_one_for_a_day() {
        let ago = |hours| time::format(Timestamp::now() - SignedDuration::from_hours(hours));
        let cases = [(2, None, true), (25, None, false), (25, Some(0), true), (3, Some(2), false)];
        for (created, denied, kept) in cases {
            let denial = denied.map(|hours| json!({"type": "Denied", "status": "True", "lastUpdateTime": ago(hours)}));
            let request =
                json!({"metadata": {"creationTimestamp": ago(created)}, "status": {"conditions": denial.as_slice()}});
            assert_eq!(time_left(&request).unwrap().is_positive(), kept, "{request}");
        }
    }
}
