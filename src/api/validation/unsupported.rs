//! Fields that Karmada has and that do nothing here yet. They are refused, so that nobody relies on one unawares.

use super::field::Field;

const POLICIES: &[&str] = &["PropagationPolicy", "ClusterPropagationPolicy"];

/// The kinds, the path under `spec`, and what to do instead.
const UNSUPPORTED: &[(&[&str], &[&str], &str)] = &[
    (POLICIES, &["association"], "use propagateDeps"),
    (&["ResourceRegistry"], &["backendStore"], "remove it; a search asks the members directly"),
];

pub(super) fn check(kind: &str, spec: Field) {
    for (_, path, instead) in UNSUPPORTED.iter().filter(|(kinds, ..)| kinds.contains(&kind)) {
        let field = path.iter().fold(spec, |field, name| field.get(name));
        if !field.is_empty() && field.value != false {
            field.forbidden(format_args!("flotilla does not support this field: {instead}"));
        }
    }
}
