//! What a copy carries to say whose it is, and which version of its Work it holds.

use flotilla_api::compare::covers;
use flotilla_api::json::Json;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::mcs;
pub use flotilla_api::well_known::WORK_NAME;
use flotilla_api::well_known::{MANAGED_LABEL, WORK_NAMESPACE, is_control_plane_mark};
use serde_json::{Value, json};

/// `HUB/REVISION/DIGEST`: the hub's ID, the Work's revision, and the digest of the manifest.
pub const APPLIED: &str = "flotilla.io/applied";
/// On a Namespace or a CRD that holds more than we put there. It is released, never deleted.
pub const KEEP: &str = "flotilla.io/keep";
/// On a ServiceExport that a hub has let go of, so that it does not count as one that was made in the member.
pub const RELEASED: &str = "flotilla.io/released";

pub const FIELD_MANAGER: &str = "flotilla";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark<'a> {
    pub revision: Revision,
    pub digest: &'a str,
}

impl<'a> Mark<'a> {
    /// `None` unless `hub` made or adopted `live` for `work`.
    pub fn read(live: &'a Value, hub: &str, work: &ObjectKey) -> Option<Self> {
        let (revision, digest) = live.annotation(APPLIED)?.strip_prefix(hub)?.strip_prefix('/')?.split_once('/')?;
        let same_work =
            live.annotation(WORK_NAME) == Some(&work.name) && live.annotation(WORK_NAMESPACE) == Some(&work.namespace);
        same_work.then_some(Self { revision: revision.parse().ok()?, digest })
    }

    pub fn write(&self, desired: &mut Value, hub: &str, work: &ObjectKey) {
        desired.set(&["metadata", "labels", MANAGED_LABEL], "true");
        desired.set(&["metadata", "annotations", APPLIED], format!("{hub}/{}/{}", self.revision, self.digest));
        desired.set(&["metadata", "annotations", WORK_NAME], &*work.name);
        desired.set(&["metadata", "annotations", WORK_NAMESPACE], &*work.namespace);
    }

    /// The merge patch that marks `live` and changes nothing else, unless it is marked already.
    pub fn patch(&self, live: &Value, hub: &str, work: &ObjectKey, keep: bool) -> Option<Value> {
        let mut patch = json!({"metadata": preconditions(live)});
        self.write(&mut patch, hub, work);
        patch.set(&["metadata", "annotations", KEEP], keep.then_some("true"));
        Some(patch).filter(|patch| !covers(live, patch))
    }
}

/// Whether the hub with this ID made or adopted `live`.
pub fn is_marked_by(live: &Value, hub: &str) -> bool {
    live.annotation(APPLIED).and_then(|mark| mark.split_once('/')).is_some_and(|(by, _)| by == hub)
}

/// The merge patch that takes the control plane's labels and annotations off `live`.
pub fn removal(live: &Value) -> Value {
    let is_ours = |key: &&String| is_control_plane_mark(key);
    let mut patch = json!({"metadata": preconditions(live)});
    for section in ["labels", "annotations"] {
        let keys = live["metadata"][section].as_object().into_iter().flat_map(|marks| marks.keys()).filter(is_ours);
        patch.map_mut(&["metadata", section]).extend(keys.map(|key| (key.clone(), Value::Null)));
    }
    if mcs::is_export_or_import(live) && live["kind"] == "ServiceExport" {
        patch.set(&["metadata", "annotations", RELEASED], "true");
    }
    patch
}

/// Ties a write to the version of `live` that was seen.
pub fn preconditions(live: &Value) -> Value {
    json!({"uid": live["metadata"]["uid"], "resourceVersion": live["metadata"]["resourceVersion"]})
}

#[cfg(test)]
mod tests {
    use flotilla_api::well_known::WORKS;

    use super::*;

    #[test]
    fn a_mark_holds_for_one_hub_and_one_work_until_it_is_removed() {
        let work = WORKS.key("karmada-es-one", "web");
        let mut live = json!({"metadata": {"labels": {"app": "web", "notkarmada.io/x": "1"}}});
        Mark { revision: Revision(7), digest: "d" }.write(&mut live, "hub", &work);
        assert_eq!(Mark::read(&live, "hub", &work).map(|mark| (mark.revision, mark.digest)), Some((Revision(7), "d")));
        assert!(Mark::read(&live, "hu", &work).is_none());
        assert!(Mark::read(&live, "hub", &WORKS.key("karmada-es-one", "other")).is_none());
        let patch = removal(&live);
        json_patch::merge(&mut live, &patch);
        assert_eq!(live, json!({"metadata": {"labels": {"app": "web", "notkarmada.io/x": "1"}, "annotations": {}}}));
    }
}
