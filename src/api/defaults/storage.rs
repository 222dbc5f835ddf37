//! Defaults of volumes, claims, and the `storage.k8s.io` kinds.

use serde_json::{Value, json};

use super::fill::Place;
use crate::json::Json;
use crate::time::now;

pub(super) fn claim(claim: &mut Place) {
    claim.within("spec", claim_spec);
    pending(claim);
}

pub(super) fn claim_spec(spec: &mut Place) {
    spec.fill("volumeMode", "Filesystem");
}

pub(super) fn prepare_claim(claim: &mut Place) {
    pending(claim);
    // The two fields mirror each other, unless the newer one points into another namespace.
    claim.if_present("spec", |spec| match (spec.get("dataSource").cloned(), spec.get("dataSourceRef").cloned()) {
        (Some(source), None) => spec.set(&["dataSourceRef"], source),
        (None, Some(source)) if source["namespace"].is_null() => spec.set(&["dataSource"], source),
        _ => {}
    });
}

pub(super) fn persistent_volume(volume: &mut Place) {
    volume.within("spec", |spec| {
        spec.fill("persistentVolumeReclaimPolicy", "Retain");
        spec.fill("volumeMode", "Filesystem");
        volume_source(spec);
    });
    pending(volume);
}

pub(super) fn prepare_persistent_volume(volume: &mut Place, old: Option<&Value>) {
    if old.is_none() {
        volume.set(&["status"], json!({"phase": "Pending", "lastPhaseTransitionTime": now()}));
    }
}

fn pending(object: &mut Place) {
    object.within("status", |status| status.fill("phase", "Pending"));
}

/// The sources that pod volumes and persistent volumes share.
pub(super) fn volume_source(source: &mut Place) {
    source.if_present("hostPath", |host| host.fill("type", ""));
    source.if_present("iscsi", |iscsi| iscsi.fill("iscsiInterface", "default"));
    source.if_present("rbd", |rbd| {
        rbd.fill("pool", "rbd");
        rbd.fill("user", "admin");
        rbd.fill("keyring", "/etc/ceph/keyring");
    });
    source.if_present("azureDisk", |disk| {
        disk.fill("cachingMode", "ReadWrite");
        disk.fill("fsType", "ext4");
        disk.fill("kind", "Shared");
        disk.fill("readOnly", false);
    });
    source.if_present("scaleIO", |volume| {
        volume.fill("storageMode", "ThinProvisioned");
        volume.fill("fsType", "xfs");
    });
}

pub(super) fn storage_class(class: &mut Place) {
    class.fill("reclaimPolicy", "Delete");
    class.fill("volumeBindingMode", "Immediate");
}

pub(super) fn csi_driver(spec: &mut Place) {
    spec.fill("attachRequired", true);
    spec.fill("fsGroupPolicy", "ReadWriteOnceWithFSType");
    spec.fill("volumeLifecycleModes", ["Persistent"]);
    for flag in ["podInfoOnMount", "requiresRepublish", "seLinuxMount", "storageCapacity"] {
        spec.fill(flag, false);
    }
}
