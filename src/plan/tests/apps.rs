//! The templates of the simulation: one for each thing that a removal can harm.

use std::sync::LazyLock;

use flotilla_api::karmada::binding::{ResourceBinding, TEMPLATE_DIGEST};
use flotilla_api::karmada::identity::Identity;
use serde_json::{Value, from_value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum App {
    /// It uses `Conf`, and is reached through `Front`. Each has a policy of its own.
    Web,
    Conf,
    Front,
    Autoscaled,
    /// It brings `Data` along.
    Db,
    Data,
    Job,
    /// It must never run twice.
    Solo,
    /// One of its hundred pods is never ready.
    Daemon,
    /// It fails over when it is unhealthy.
    Watched,
    /// Members keep objects of their own in it.
    Yard,
}

pub const APPS: [App; 11] = {
    use App::*;
    [Web, Conf, Front, Autoscaled, Db, Data, Job, Solo, Daemon, Watched, Yard]
};
pub const TOLERATED_SECONDS: i64 = 300;

impl App {
    fn kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Conf => ("v1", "ConfigMap"),
            Self::Front => ("v1", "Service"),
            Self::Data => ("v1", "PersistentVolumeClaim"),
            Self::Yard => ("v1", "Namespace"),
            Self::Job => ("batch/v1", "Job"),
            Self::Daemon => ("apps/v1", "DaemonSet"),
            _ => ("apps/v1", "Deployment"),
        }
    }

    pub fn served() -> Value {
        let api = |app: &Self| json!({"groupVersion": app.kind().0, "resources": [{"kind": app.kind().1}]});
        APPS.iter().map(api).collect()
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn work_name(self) -> String {
        static NAMES: LazyLock<[String; APPS.len()]> =
            LazyLock::new(|| APPS.map(|app| Identity::of_manifest(&app.manifest(false)).work_name()));
        NAMES[self as usize].clone()
    }

    pub fn replicas(self) -> i32 {
        match self {
            Self::Web | Self::Autoscaled => 6,
            Self::Db | Self::Job | Self::Solo | Self::Watched => 1,
            _ => 0,
        }
    }

    pub fn has_pods(self) -> bool {
        self.replicas() > 0 || self == Self::Daemon
    }

    /// The workload that needs it.
    pub fn user(self) -> Option<Self> {
        match self {
            Self::Conf | Self::Front => Some(Self::Web),
            Self::Data => Some(Self::Db),
            _ => None,
        }
    }

    /// The second revision of `Web` no longer uses `Conf`.
    pub fn manifest(self, is_revised: bool) -> Value {
        let volumes = match self {
            Self::Web if !is_revised => json!([{"configMap": {"name": "conf"}}]),
            Self::Db => json!([{"persistentVolumeClaim": {"claimName": "data"}}]),
            _ => json!([]),
        };
        let pod = json!({"metadata": {"labels": {"app": self.name()}}, "spec": {"containers": [], "volumes": volumes}});
        let spec = if self.has_pods() { json!({"template": pod}) } else { json!({"selector": {"app": "web"}}) };
        let metadata = json!({"name": self.name(), "namespace": if self == Self::Yard { "" } else { "shop" }});
        json!({"apiVersion": self.kind().0, "kind": self.kind().1, "metadata": metadata, "spec": spec})
    }

    pub fn placement(self, affinity: Value, divides: bool) -> Value {
        let divided = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
        let mut placement = json!({"clusterAffinity": affinity});
        if self == Self::Autoscaled || self == Self::Web && divides {
            placement["replicaScheduling"] = divided;
        } else if self.replicas() == 1 || self == Self::Daemon {
            placement["spreadConstraints"] = json!([{"spreadByField": "cluster", "maxGroups": 1}]);
        }
        placement
    }

    pub fn binding(self) -> ResourceBinding {
        let manifest = self.manifest(false);
        let (name, namespace) = (self.name(), &manifest["metadata"]["namespace"]);
        let failover = match self {
            Self::Solo => json!({"cluster": {"purgeMode": "Directly"}}),
            Self::Watched => json!({"application": {"decisionConditions": {"tolerationSeconds": TOLERATED_SECONDS}}}),
            _ => json!(null),
        };
        let everywhere = json!({"labelSelector": {"matchLabels": {"env": "prod"}}});
        from_value(json!({
            "metadata": {
                "name": name, "namespace": namespace, "annotations": {TEMPLATE_DIGEST: "d"}, "ownerReferences": [{"uid": name}],
            },
            "spec": {
                "resource": {"apiVersion": self.kind().0, "kind": self.kind().1, "namespace": namespace, "name": name},
                "replicas": self.replicas(), "failover": failover,
                "placement": (self != Self::Data).then(|| self.placement(everywhere, true)),
                "preserveResourcesOnDeletion": self == Self::Solo,
            },
        }))
        .unwrap()
    }
}
