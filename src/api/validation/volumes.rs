//! A pod's volumes, claims, persistent volumes and storage classes.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use super::syntax::{CASELESS_QUALIFIED_NAME, DNS_LABEL, NO_BACKSTEPS, RELATIVE_PATH, SUBDOMAIN};
use super::{container, metadata, resources, scheduling};
use crate::json::Json;

/// The common sources, in the order in which Kubernetes looks for one, each with the fields that it needs.
const SOURCES: [(&str, &[&str]); 10] = [
    ("emptyDir", &[]),
    ("hostPath", &["path"]),
    ("secret", &["secretName"]),
    ("nfs", &["server", "path"]),
    ("persistentVolumeClaim", &["claimName"]),
    ("downwardAPI", &[]),
    ("configMap", &["name"]),
    ("projected", &[]),
    ("csi", &["driver"]),
    ("ephemeral", &["volumeClaimTemplate"]),
];
const VOLUME_MODES: &[&str] = &["Block", "Filesystem"];

/// Returns the names of the volumes that can be mounted.
pub(super) fn check(volumes: Field<'_>) -> HashSet<&str> {
    let mut names = HashSet::new();
    for volume in volumes.items() {
        let name = volume.get("name");
        if volume.passes(|volume| {
            name.required(DNS_LABEL);
            sources(volume);
        }) {
            name.unique(&mut names, name.text());
        }
    }
    names
}

fn sources(volume: Field) {
    let mut given = SOURCES.into_iter().filter(|(name, _)| volume.get(name).is_set());
    if let Some((name, needed)) = given.next() {
        needed.iter().for_each(|field| _ = volume.get(name).get(field).require());
        source(name, volume.get(name));
    }
    given.for_each(|(name, _)| volume.get(name).forbidden("may not specify more than 1 volume type"));
}

fn source(name: &str, source: Field) {
    match name {
        "emptyDir" => resources::not_negative(source.get("sizeLimit")),
        "hostPath" => {
            source.get("path").matches(NO_BACKSTEPS);
            source.get("type").one_of(&[
                "",
                "BlockDevice",
                "CharDevice",
                "Directory",
                "DirectoryOrCreate",
                "File",
                "FileOrCreate",
                "Socket",
            ]);
        }
        "nfs" if !source.get("path").text().starts_with('/') => source.get("path").invalid("must be an absolute path"),
        "secret" | "configMap" => {
            file_mode(source.get("defaultMode"));
            for item in source.get("items").items() {
                item.get("key").require();
                item.get("path").required(RELATIVE_PATH);
                file_mode(item.get("mode"));
            }
        }
        "downwardAPI" => {
            file_mode(source.get("defaultMode"));
            for item in source.get("items").items() {
                source.alias("path", item.get("path").value).required(RELATIVE_PATH);
                if !item.get("fieldRef").is_set() && !item.get("resourceFieldRef").is_set() {
                    source.missing("each item needs one of fieldRef and resourceFieldRef");
                }
                container::downward_references(item, &["metadata.annotations", "metadata.labels"]);
            }
        }
        "projected" => {
            file_mode(source.get("defaultMode"));
            for token in source.get("sources").items().filter_map(|item| item.get("serviceAccountToken").present()) {
                source.alias("path", token.get("path").value).required(RELATIVE_PATH);
                token.get("expirationSeconds").at_least(600);
            }
        }
        "ephemeral" => source.get("volumeClaimTemplate").get("spec").present().into_iter().for_each(claim_spec),
        _ => {}
    }
}

fn file_mode(mode: Field) {
    if !(0..=0o777).contains(&mode.number()) {
        mode.invalid("must be between 0 and 0777 in octal, which is 511 in JSON");
    }
}

pub(super) fn claim(spec: Field, old: Option<&Value>) {
    claim_spec(spec);
    let Some(old) = old.filter(|old| old["spec"] != *spec.value) else { return };

    let fixed_part = |spec: &Value| {
        let mut spec = spec.clone();
        if old["status"]["phase"] == "Bound" {
            spec.unset(&["resources", "requests", "storage"]);
            spec.unset(&["volumeAttributesClassName"]);
        }
        for once in ["volumeName", "storageClassName"].into_iter().filter(|field| old["spec"][field].is_null()) {
            spec.unset(&[once]);
        }
        spec
    };
    if fixed_part(&old["spec"]) != fixed_part(spec.value) {
        spec.forbidden(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
        );
    }
    let size = spec.get("resources").get("requests").get("storage");
    let shrinks = size.quantity() < old.text(&["spec", "resources", "requests", "storage"]).parse().ok();
    if shrinks && size.quantity() <= old.text(&["status", "capacity", "storage"]).parse().ok() {
        size.forbidden("field can not be less than status.capacity");
    }
}

pub(super) fn claim_spec(spec: Field) {
    access_modes(spec.get("accessModes"));
    metadata::selector(spec.get("selector"));
    size(spec.get("resources").key("storage").showing(spec.get("resources").get("requests").get("storage").value));
    spec.get("storageClassName").optional(SUBDOMAIN);
    spec.get("volumeMode").one_of(VOLUME_MODES);
}

pub(super) fn persistent_volume(spec: Field, old: Option<&Value>) {
    access_modes(spec.get("accessModes"));
    if spec.get("capacity").require() {
        size(spec.get("capacity").key("storage"));
    }
    spec.get("persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
    spec.get("storageClassName").optional(SUBDOMAIN);
    spec.get("volumeMode").one_of(VOLUME_MODES);
    scheduling::node_selector(spec.get("nodeAffinity").get("required"));
    if spec.get("local").is_set() && !spec.get("nodeAffinity").is_set() {
        spec.get("nodeAffinity").missing("a local volume needs node affinity");
    }
    let is_source = |(name, field): &(&str, Field)| {
        field.value.is_object() && !["capacity", "claimRef", "nodeAffinity"].contains(name)
    };
    match (spec.entries().find(is_source), old) {
        (None, _) => spec.missing("must specify a volume type"),
        // A CSI volume may gain the secret that expanding it needs.
        (Some((name, source)), Some(old)) if name != "csi" && old["spec"][name] != *source.value => {
            spec.get("persistentvolumesource").forbidden("is immutable after creation");
        }
        _ => sources(spec),
    }
}

fn access_modes(modes: Field) {
    modes.require();
    for mode in modes.items() {
        modes.showing(mode.value).among(&["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"]);
    }
    if modes.items().any(|mode| mode.is("ReadWriteOncePod")) && modes.items().any(|mode| !mode.is("ReadWriteOncePod")) {
        modes.forbidden("may not use ReadWriteOncePod with other access modes");
    }
}

fn size(size: Field) {
    size.require();
    resources::positive(size);
}

pub(super) fn storage_class(class: Field, old: Option<&Value>) {
    class.get("provisioner").required(CASELESS_QUALIFIED_NAME);
    class.get("reclaimPolicy").one_of(&["Delete", "Retain"]);
    class.get("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
    super::unchanged(class, old, &["parameters", "provisioner", "reclaimPolicy", "volumeBindingMode"]);
}

pub(super) fn attributes_class(class: Field, old: Option<&Value>) {
    class.get("driverName").required(CASELESS_QUALIFIED_NAME);
    class.get("parameters").require();
    super::unchanged(class, old, &["driverName", "parameters"]);
}
