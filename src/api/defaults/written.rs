//! Which of a template's defaults its author wrote. Those travel like any other field. The rest are left to each member,
//! which may fill them in otherwise, or not know them at all.
//!
//! A stored object cannot tell the two apart, so each write lists the first sort in an annotation.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::fill::{Found, Step};
use super::{custom, fill_in};
use crate::json::Json;
use crate::resource::{Origin, Resource, group_and_version};
use crate::schema;

/// Paths such as `spec.template.spec.containers[web].imagePullPolicy`, with spaces between them.
pub const WRITTEN: &str = "flotilla.io/written-defaults";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const COUNT: &str = "spec.replicas";
/// An object with more sends them all, so that the annotation stays within its limit.
pub(super) const MOST_DEFAULTS: usize = 1000;
/// They say which item of a list is meant, or belong to a value that is only ever replaced whole.
const IDENTIFYING: [&str; 7] = ["apiGroup", "apiVersion", "completions", "name", "protocol", "scope", "selector"];

/// What a client has sent, apart from the object that came of it.
pub struct Sent<'a> {
    /// An apply's configuration, a patch or a Scale. Each field in it is meant.
    pub part: Option<&'a Value>,
    /// From [`given`].
    pub given: BTreeSet<String>,
}

/// The defaults that a custom resource holds before it is normalised, which fills in the rest.
pub fn given(resource: &Resource, proposed: &Value) -> BTreeSet<String> {
    match resource.origin {
        Origin::Custom => {
            defaults(&custom::find(resource.schema(), proposed)).map(|path| name(proposed, path)).collect()
        }
        Origin::Kubernetes | Origin::Karmada => BTreeSet::new(),
    }
}

/// Fills in the defaults of what a client proposes, and returns its new annotation.
pub fn apply(resource: &Resource, live: Option<&Value>, sent: &Sent, new: &mut Value) -> Option<String> {
    let found = match resource.origin {
        Origin::Kubernetes => fill_in(&resource.kind, &resource.version, new),
        Origin::Custom if !sent.given.is_empty() => custom::find(resource.schema(), new),
        Origin::Custom | Origin::Karmada => return None,
    };
    let before = live.map(listed).unwrap_or_default();
    let is_applied = live.is_some_and(|live| live.annotation(LAST_APPLIED) != new.annotation(LAST_APPLIED));
    let last_applied =
        new.annotation(LAST_APPLIED).filter(|_| is_applied).and_then(|text| serde_json::from_str(text).ok());
    // A client that reads, edits and writes back sends every default, and means only what it has changed.
    let is_meant = |path: &[Step], name: &str| {
        let mut manifests = sent.part.into_iter().chain(&last_applied);
        before.contains(name)
            || manifests.any(|manifest| !twin(new, path, manifest).is_null())
            || live.is_none_or(|live| twin(new, path, live) != twin(new, path, new))
    };
    let paths = defaults(&found).map(|path| (path, name(new, path)));
    let paths = paths.filter(|(_, name)| resource.origin != Origin::Custom || sent.given.contains(name));
    join(paths.filter(|(path, name)| is_meant(path, name)).map(|(_, name)| name).collect())
}

/// What keeps a default in a custom resource's manifest, besides the annotation.
pub struct Kept<'a> {
    pub template: &'a Value,
    /// The manifest so far. The annotation cannot know of what was written before it was a default.
    pub sent: &'a Value,
    /// The JSON pointers that overrides write to.
    pub overridden: Vec<&'a str>,
}

/// Takes out of a custom resource's manifest the defaults that nobody wrote. Only the hub has the definition that filled
/// them in.
pub fn leave_to_definition(resource: &Resource, kept: &Kept, manifest: &mut Value) {
    let (whole, mut written) = (manifest.clone(), listed(kept.template));
    written.insert(COUNT);
    let is_kept = |path: &[Step]| {
        let (value, pointer) = (twin(&whole, path, &whole), pointer(path));
        written.contains(&*name(&whole, path))
            || twin(&whole, path, kept.template) != value
            || twin(&whole, path, kept.sent) == value
            || kept.overridden.iter().any(|place| pointer.starts_with(place))
    };
    // An object may turn out to be a default once its own have gone.
    loop {
        let before = manifest.clone();
        defaults(&custom::find(resource.schema(), &before))
            .filter(|path| !is_kept(path))
            .for_each(|path| remove(manifest, path));
        if *manifest == before {
            return;
        }
    }
}

fn pointer(path: &[Step]) -> String {
    let token = |step: &Step| match step {
        Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
        Step::Index(index) => format!("/{index}"),
    };
    path.iter().map(token).collect()
}

/// Adds to the annotation of `manifest` the defaults that an override has put in the place of other values.
pub fn note_overrides(template: &Value, manifest: &mut Value) {
    let found = find(manifest);
    let changed = defaults(&found).filter(|path| twin(manifest, path, template) != twin(manifest, path, manifest));
    let mut names = BTreeSet::from_iter(changed.map(|path| name(manifest, path)));
    names.extend(listed(template).into_iter().map(String::from));
    manifest.set(&["metadata", "annotations", WRITTEN], join(names));
}

/// Takes out of a manifest the defaults that nobody wrote. Its count stays, since the hub decides that.
pub fn leave_to_member(manifest: &mut Value) {
    let found = find(manifest);
    let written = manifest.unset(&["metadata", "annotations", WRITTEN]).unwrap_or_default();
    let written = BTreeSet::from_iter(written.text(&[]).split(' ').chain([COUNT]));
    for path in defaults(&found) {
        if !written.contains(&*name(manifest, path)) {
            remove(manifest, path);
        }
    }
    for one in &found {
        if let Found::Struct(path) = one
            && path.len() > 1
            && *twin(manifest, path, manifest) == json!({})
        {
            remove(manifest, path);
        }
    }
}

/// Whether a template's `spec.replicas` is more than a default.
pub fn has_count(template: &Value) -> bool {
    template["spec"]["replicas"] != 1 || !is_built_in(template) || listed(template).contains(COUNT)
}

/// Whether this value of the annotation lists the count.
pub fn lists_count(paths: Option<&str>) -> bool {
    paths.unwrap_or_default().split(' ').any(|path| path == COUNT)
}

/// Lists a count of 1 that a loop has set, as a client's write would.
pub fn note_count(template: &mut Value) {
    if !has_count(template) {
        let paths = template.annotation(WRITTEN).unwrap_or_default().split_whitespace().chain([COUNT]);
        let paths = Vec::from_iter(BTreeSet::from_iter(paths)).join(" ");
        template.set(&["metadata", "annotations", WRITTEN], paths);
    }
}

/// Undoes what scaling to 1 does to the annotation.
pub fn forget_count(template: &mut Value) {
    let others = join(listed(template).into_iter().filter(|path| *path != COUNT).map(String::from).collect());
    template.set(&["metadata", "annotations", WRITTEN], others);
}

fn is_built_in(object: &Value) -> bool {
    let api_version = object.text(&["apiVersion"]);
    !api_version.contains(".karmada.io/") && schema::of(api_version, object.text(&["kind"])).is_some()
}

fn find(manifest: &Value) -> Vec<Found<'static>> {
    let version = group_and_version(manifest.text(&["apiVersion"])).1;
    if is_built_in(manifest) { fill_in(manifest.text(&["kind"]), version, &mut manifest.clone()) } else { Vec::new() }
}

fn defaults<'a>(found: &'a [Found]) -> impl Iterator<Item = &'a [Step<'a>]> {
    let all = found.iter().filter_map(|one| if let Found::Default(path) = one { Some(&path[..]) } else { None });
    let are_few = all.clone().count() <= MOST_DEFAULTS;
    all.filter(move |path| are_few && may_be_left(path))
}

fn may_be_left(path: &[Step]) -> bool {
    let is_outside_the_spec = path.iter().any(|step| matches!(step, Step::Key("metadata" | "status")));
    !is_outside_the_spec && !matches!(path.last(), Some(Step::Key(key)) if IDENTIFYING.contains(key))
}

fn listed(object: &Value) -> BTreeSet<&str> {
    object.annotation(WRITTEN).unwrap_or_default().split_whitespace().collect()
}

fn join(names: BTreeSet<String>) -> Option<String> {
    (!names.is_empty()).then(|| Vec::from_iter(names).join(" "))
}

/// An item goes by its name if it has one, so that a path still holds when others come and go.
fn name(mut object: &Value, path: &[Step]) -> String {
    let mut name = String::new();
    for step in path {
        object = step.of(object);
        match (step, object["name"].as_str()) {
            (Step::Key(key), _) => name.extend([if name.is_empty() { "" } else { "." }, key]),
            (Step::Index(_), Some(item)) if item.len() <= 63 && !item.contains(char::is_whitespace) => {
                name.extend(["[", item, "]"])
            }
            (Step::Index(index), _) => name += &format!("[{index}]"),
        }
    }
    name
}

/// What `other` has in the place that `path` names in `object`.
fn twin<'a>(mut object: &Value, path: &[Step], mut other: &'a Value) -> &'a Value {
    for step in path {
        object = step.of(object);
        other = match (step, &object["name"]) {
            (Step::Index(index), name @ Value::String(_)) if other[index]["name"] != *name => {
                other.items(&[]).iter().find(|item| item["name"] == *name).unwrap_or(&Value::Null)
            }
            _ => step.of(other),
        };
    }
    other
}

fn remove(object: &mut Value, path: &[Step]) {
    let Some((Step::Key(key), parents)) = path.split_last() else { return };
    let parent = parents.iter().try_fold(object, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    });
    if let Some(parent) = parent {
        parent.unset(&[key]);
    }
}

impl Step<'_> {
    fn of(self, value: &Value) -> &Value {
        match self {
            Self::Key(key) => &value[key],
            Self::Index(index) => &value[index],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::Catalog;

    fn stored(live: Option<&Value>, applied: Option<&Value>, mut new: Value) -> Value {
        let catalog = Catalog::built_in();
        let resource = catalog.by_kind(new.text(&["apiVersion"]), new.text(&["kind"])).unwrap();
        let written = apply(resource, live, &Sent { part: applied, given: BTreeSet::new() }, &mut new);
        new.set(&["metadata", "annotations", WRITTEN], written);
        new
    }

    fn sent(mut template: Value) -> Value {
        leave_to_member(&mut template);
        template["spec"].take()
    }

    #[test]
    fn a_member_is_sent_what_was_written_whether_or_not_that_is_a_default() {
        let pod =
            |container: Value| json!({"spec": {"containers": [container], "volumes": [{"name": "v", "secret": {}}]}});
        let plain = pod(json!({"name": "a", "image": "a:1", "ports": [{"containerPort": 1, "protocol": "TCP"}]}));
        let explicit =
            pod(json!({"name": "a", "imagePullPolicy": "IfNotPresent", "readinessProbe": {"periodSeconds": 10}}));
        for (api_version, kind, spec) in [
            ("apps/v1", "Deployment", json!({"replicas": 2, "template": plain})),
            (
                "apps/v1",
                "Deployment",
                json!({"replicas": 1, "template": explicit, "strategy": {"type": "RollingUpdate"}}),
            ),
            ("apps/v1", "StatefulSet", json!({"replicas": 1, "template": plain})),
            ("apps/v1", "StatefulSet", json!({"replicas": 1, "updateStrategy": {"rollingUpdate": {"partition": 2}}})),
            ("apps/v1", "DaemonSet", json!({"template": explicit})),
            ("batch/v1", "Job", json!({"parallelism": 2, "template": plain})),
            ("batch/v1", "Job", json!({"parallelism": 2, "suspend": false})),
            ("v1", "Service", json!({"type": "LoadBalancer", "ports": [{"port": 80, "protocol": "TCP"}]})),
            ("v1", "Service", json!({"type": "ClusterIP", "ipFamilyPolicy": "SingleStack"})),
        ] {
            let template = stored(None, None, json!({"apiVersion": api_version, "kind": kind, "spec": spec}));
            assert_eq!(sent(stored(Some(&template), None, template.clone())), spec, "{kind}, read and written back");
            assert_eq!(sent(template), spec, "{kind}");
        }
    }

    #[test]
    fn a_later_write_adds_a_default_or_takes_one_back() {
        let job = |suspend: Option<bool>| {
            let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {}});
            job.set(&["spec", "suspend"], suspend);
            job
        };
        let [unset, off, on] = [None, Some(false), Some(true)];
        for (first, then, is_applied, travels) in
            [(on, off, false, off), (off, unset, false, unset), (unset, off, true, off), (off, off, false, off)]
        {
            let (live, new) = (stored(None, None, job(first)), job(then));
            let template = stored(Some(&live), Some(&new).filter(|_| is_applied), new.clone());
            assert_eq!(sent(template)["suspend"].as_bool(), travels, "{first:?} {then:?}");
        }
        let (template, mut overridden) = (stored(None, None, job(on)), stored(None, None, job(unset)));
        note_overrides(&template, &mut overridden);
        assert_eq!(sent(overridden)["suspend"], false);
    }
}
