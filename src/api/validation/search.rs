//! Karmada's ResourceRegistry. A selector that could never match is refused.

use super::field::Field;
use super::policy;
use super::syntax::DNS_LABEL;

pub(super) fn registry(spec: Field) {
    policy::affinity(spec.get("targetCluster"));
    spec.get("resourceSelectors").require();
    for selector in spec.get("resourceSelectors").items() {
        let api_version = selector.get("apiVersion");
        if api_version.require() && api_version.text().matches('/').count() > 1 {
            api_version.invalid("must be VERSION or GROUP/VERSION");
        }
        selector.get("kind").require();
        selector.get("namespace").optional(DNS_LABEL);
    }
}
