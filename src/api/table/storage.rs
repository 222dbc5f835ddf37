//! Columns of volumes, claims, and the `storage.k8s.io` kinds.

use serde_json::Value;

use super::cell::{AGE, Column, NAME, NONE, UNSET, column, each, is_deleting, join, or, plain, text_or, wide};
use crate::json::Json;

const PHASE: Column =
    column("Status", |it| if is_deleting(it) { "Terminating".into() } else { or(&it["status"]["phase"], "") });
const CLASS: Column = column("StorageClass", |it| {
    it.annotation("volume.beta.kubernetes.io/storage-class").unwrap_or(it.text(&["spec", "storageClassName"])).into()
});
const ATTRIBUTES: Column = column("VolumeAttributesClass", |it| or(&it["spec"]["volumeAttributesClassName"], UNSET));
const MODE: Column = wide("VolumeMode", |it| or(&it["spec"]["volumeMode"], UNSET));

pub(super) const VOLUME: &[Column] = &[
    NAME,
    column("Capacity", |it| or(&it["spec"]["capacity"]["storage"], "0")),
    column("Access Modes", |it| access_modes(&it["spec"])),
    column("Reclaim Policy", |it| or(&it["spec"]["persistentVolumeReclaimPolicy"], "")),
    PHASE,
    column("Claim", |it| {
        let claim = it["spec"].get("claimRef");
        claim
            .map(|claim| format!("{}/{}", claim.text(&["namespace"]), claim.text(&["name"])))
            .unwrap_or_default()
            .into()
    }),
    CLASS,
    ATTRIBUTES,
    column("Reason", |it| or(&it["status"]["reason"], "")),
    AGE,
    MODE,
];

pub(super) const CLAIM: &[Column] = &[
    NAME,
    PHASE,
    column("Volume", |it| or(&it["spec"]["volumeName"], "")),
    column("Capacity", |it| {
        or(&it["status"]["capacity"]["storage"], if it["spec"]["volumeName"].is_null() { "" } else { "0" })
    }),
    column("Access Modes", |it| access_modes(&it["status"])),
    CLASS,
    ATTRIBUTES,
    AGE,
    MODE,
];

pub(super) const STORAGE_CLASS: &[Column] = &[
    column("Name", |it| {
        let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        let is_default = marks.iter().any(|mark| it.annotation(mark) == Some("true"));
        [it.name(), if is_default { " (default)" } else { "" }].concat().into()
    }),
    column("Provisioner", |it| or(&it["provisioner"], "")),
    column("ReclaimPolicy", |it| or(&it["reclaimPolicy"], "")),
    column("VolumeBindingMode", |it| or(&it["volumeBindingMode"], "")),
    column("AllowVolumeExpansion", |it| (it["allowVolumeExpansion"] == true).into()),
    AGE,
];

pub(super) const ATTRIBUTES_CLASS: &[Column] = &[NAME, column("DriverName", |it| or(&it["driverName"], "")), AGE];

pub(super) const CSI_DRIVER: &[Column] = &[
    NAME,
    column("AttachRequired", |it| it["spec"]["attachRequired"].clone()).of("boolean"),
    column("PodInfoOnMount", |it| it["spec"]["podInfoOnMount"].clone()).of("boolean"),
    column("StorageCapacity", |it| it["spec"]["storageCapacity"].clone()).of("boolean"),
    column("TokenRequests", |it| text_or(each(&it["spec"]["tokenRequests"], "audience"), UNSET)),
    column("RequiresRepublish", |it| it["spec"]["requiresRepublish"].clone()).of("boolean"),
    column("Modes", |it| text_or(join(it.items(&["spec", "volumeLifecycleModes"]).iter().map(plain), ","), NONE)),
    AGE,
];

fn access_modes(owner: &Value) -> Value {
    let modes =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    let has = |mode: &str| owner.items(&["accessModes"]).iter().any(|one| one == mode);
    join(modes.into_iter().filter(|(mode, _)| has(mode)).map(|(_, short)| short.to_owned()), ",").into()
}
