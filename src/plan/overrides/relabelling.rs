//! The labels that cluster-wide overrides may change, before a namespace's overrides select by them.

use std::collections::BTreeSet;

use flotilla_api::karmada::overrides::OverridePolicy;
use flotilla_api::karmada::policy::ResourceSelector;

const LABELS: &str = "/metadata/labels";

#[derive(Default)]
pub struct Relabelling {
    keys: BTreeSet<String>,
    is_any: bool,
}

impl Relabelling {
    /// Returns whether the policy may change a label that no earlier one may.
    pub fn add(&mut self, policy: &OverridePolicy) -> bool {
        let before = (self.keys.len(), self.is_any);
        let is_variable = |text: &str| super::has_variables(policy) && text.contains('$');
        for all in policy.spec.rules().iter().map(|rule| &rule.overriders) {
            for key in all.labels_overrider.iter().flat_map(|one| one.value.keys()) {
                self.is_any |= is_variable(key);
                self.keys.insert(key.clone());
            }
            let images = all.image_overrider.iter().filter_map(|one| Some(&one.predicate.as_ref()?.path));
            let fields = all.field_overrider.iter().map(|one| &one.field_path);
            for path in all.plaintext.iter().map(|one| &one.path).chain(fields).chain(images) {
                let fixed = path.split('$').next().unwrap_or_default();
                self.is_any |= LABELS.starts_with(path.as_str())
                    || is_variable(path) && (LABELS.starts_with(fixed) || fixed.starts_with(LABELS));
                let key = path.strip_prefix(LABELS).and_then(|rest| rest.strip_prefix('/'));
                self.keys.extend(key.map(|key| key.replace("~1", "/").replace("~0", "~")));
            }
        }
        (self.keys.len(), self.is_any) != before
    }

    pub fn touches(&self, key: &str) -> bool {
        self.is_any || self.keys.contains(key)
    }

    /// Without the terms on those labels.
    pub fn widened(&self, selector: &ResourceSelector) -> ResourceSelector {
        let mut selector = selector.clone();
        if let Some(labels) = &mut selector.label_selector {
            labels.match_labels.retain(|key, _| !self.touches(key));
            labels.match_expressions.retain(|term| !self.touches(&term.key));
        }
        selector
    }
}
