//! Karmada's Cluster, as its aggregated server checks it, and the policies that taint one.

use http::{HeaderName, HeaderValue, Uri};

use super::field::Field;
use super::syntax::LABEL_VALUE;
use super::{policy, scheduling};

pub(super) fn check(spec: Field) {
    spec.get("syncMode").required_one_of(&["Pull", "Push"]);
    url(spec.get("apiEndpoint"), &["http", "https"], false);
    url(spec.get("proxyURL"), &["http", "https", "socks5"], true);
    proxy_headers(spec.get("proxyHeader"), spec.get("proxyURL").text());
    for reference in ["secretRef", "impersonatorSecretRef"].into_iter().filter_map(|name| spec.get(name).present()) {
        reference.get("namespace").require();
        reference.get("name").require();
    }
    for value in [spec.get("provider"), spec.get("region")].into_iter().chain(spec.get("zones").items()) {
        value.matches(LABEL_VALUE);
    }
    // On its own it has been moved to `zones` by now.
    spec.get("zone").forbid_if_set("zone and zones cannot co-exist");
    scheduling::taints(spec.get("taints"), &["NoSchedule", "NoExecute"]);
}

/// Its taints reach a Cluster unchecked, and a condition that is misspelt would never match.
pub(super) fn taint_policy(spec: Field) {
    policy::affinity(spec.get("targetClusters"));
    scheduling::taints(spec.get("taints"), &["NoSchedule", "NoExecute"]);
    for condition in ["addOnConditions", "removeOnConditions"].into_iter().flat_map(|name| spec.get(name).items()) {
        condition.get("conditionType").require();
        condition.get("operator").among(&["In", "NotIn"]);
        condition.get("statusValues").items().for_each(|status| status.among(&["True", "False", "Unknown"]));
    }
}

/// A value may be a credential, so a fault does not quote it.
fn proxy_headers(headers: Field, proxy_url: &str) {
    if !headers.is_empty() && !proxy_url.starts_with("http") {
        headers.forbidden("it needs a proxyURL with the scheme http or https");
    }
    for (name, value) in headers.entries() {
        if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value.text()).is_err() {
            value.showing(&"<redacted>".into()).invalid("must be a valid HTTP header");
        }
    }
}

/// A URL may hold a password, so a fault does not quote it.
fn url(url: Field, schemes: &[&str], may_log_in: bool) {
    let is_plain = |parsed: Uri| {
        parsed.scheme_str().is_some_and(|scheme| schemes.contains(&scheme))
            && parsed.host().is_some_and(|host| !host.is_empty())
            && parsed.authority().is_some_and(|authority| may_log_in || !authority.as_str().contains('@'))
    };
    if url.is_set() && (url.text().contains(['?', '#']) || !url.text().parse().is_ok_and(is_plain)) {
        let extras = if may_log_in { "query" } else { "user, query" };
        url.showing(&"<redacted>".into()).invalid(format_args!(
            "must be a URL with a host, no {extras} or fragment, and one of the schemes {}",
            schemes.join(", ")
        ));
    }
}
