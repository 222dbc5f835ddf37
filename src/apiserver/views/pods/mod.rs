//! The members' pods, at the hub's ordinary address, each under the name `NAME.CLUSTER`.
//!
//! The hub's RBAC decides who may ask, and the members are asked with the hub's own rights. So a pod is shown only if
//! a template of its namespace owns it there, and nothing is done to one until its owners have shown the hub's mark.

mod act;
mod events;
mod find;
mod list;
mod owners;
mod selection;
mod sent;
pub mod top;
mod version;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::cluster::READY;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::{Object, ObjectMeta, OwnerReference};
use flotilla_api::resource::Resource;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTER_LABEL, CLUSTERS, PODS};
use flotilla_client::Chunks;
use flotilla_members::Members;
use flotilla_pki::{ADMIN_USER, MASTERS};
use flotilla_search::{Form, Missing, Reach, SOURCE, Search, Source};
use flotilla_store::registry::Registry;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::act::{STREAMS, answer, stream_of};
pub use self::version::is_of_members;
pub use self::watch::Feed;

/// A Job's selector on the hub has the template's UID under these keys, and its pods have their copy's.
const JOB_LABELS: [&str; 2] = ["batch.kubernetes.io/controller-uid", "controller-uid"];

/// Clones share what they know.
#[derive(Clone)]
pub struct Pods {
    registry: Registry,
    members: Members,
    user: Arc<User>,
    parents: Arc<owners::Parents>,
    tenants: Arc<flotilla_store::Tenants>,
    streams: Arc<crate::limits::MemberStreams>,
}

/// A member's object, as it came.
struct Found {
    cluster: String,
    meta: ObjectMeta,
    value: Value,
}

impl Pods {
    pub fn new(registry: Registry, members: Members) -> Self {
        let user = Arc::new(User { username: ADMIN_USER.into(), groups: vec![MASTERS.into()], ..User::default() });
        let tenants = flotilla_store::Tenants::new(registry.cache()).into();
        Self { registry, members, user, tenants, parents: Arc::default(), streams: Arc::default() }
    }

    /// A member's object of any kind. The caller must see to it that only the hub's copies are shown.
    pub async fn read_object(
        &self,
        cluster: &str,
        kind: &Resource,
        key: &ObjectKey,
    ) -> Result<Option<Value>, ApiError> {
        let search = self.search(&kind.api_version, (&kind.kind, &kind.plural), &key.name, Form::Object);
        search.one(&Source::new(cluster, &key.namespace)).await.map_err(failure)
    }

    /// A search with no selectors. `name` may be empty.
    fn search(&self, api_version: &str, (kind, plural): (&str, &str), name: &str, form: Form) -> Search {
        Search {
            reach: Arc::new(self.clone()),
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
            name: name.into(),
            labels: String::new(),
            fields: String::new(),
            form,
        }
    }

    fn pods(&self, name: &str, form: Form) -> Search {
        self.search("v1", ("Pod", "pods"), name, form)
    }
}

impl Reach for Pods {
    fn get<'a>(&'a self, cluster: &'a str, path: &'a str, accept: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            conditions: Vec<Condition>,
        }
        Box::pin(async move {
            // Nobody should wait for what the hub knows already.
            let status =
                self.registry.cache().get(&CLUSTERS.key("", cluster)).and_then(|it| it.status::<Status>().ok());
            if status.is_some_and(|it| condition::find(&it.conditions, READY).is_some_and(|ready| !ready.holds())) {
                return Err(ApiError::unavailable("it is not ready"));
            }
            self.members.client_as(cluster, self.user.clone()).chunks(path, accept).await
        })
    }
}

impl Found {
    fn new(mut value: Value) -> Self {
        value.unset(&["metadata", "managedFields"]);
        let meta = ObjectMeta::deserialize(&value["metadata"]).unwrap_or_default();
        Self { cluster: value.annotation(SOURCE).unwrap_or_default().into(), meta, value }
    }

    /// The pod as the hub shows it.
    fn shown(mut self, template: &ObjectReference) -> Option<Arc<Object>> {
        let mut meta = as_shown(&self.meta, &self.cluster, template);
        let revision = version::of_pod(&std::mem::take(&mut meta.resource_version));
        self.value.set(&["metadata"], json!(meta));
        super::made_up(PODS.key(&meta.namespace, &meta.name), revision, &self.value)
    }
}

/// Its owner is the template, since what lies between them is not on the hub.
fn as_shown(pod: &ObjectMeta, cluster: &str, template: &ObjectReference) -> ObjectMeta {
    let ObjectReference { api_version, kind, name, uid, .. } = template.clone();
    let mut shown = pod.clone();
    shown.name = format!("{}.{cluster}", pod.name);
    shown.labels.insert(CLUSTER_LABEL.into(), cluster.into());
    for (_, value) in shown.labels.iter_mut().filter(|(key, _)| kind == "Job" && JOB_LABELS.contains(&key.as_str())) {
        if pod.owner_references.iter().any(|owner| owner.uid == *value) {
            value.clone_from(&uid);
        }
    }
    shown.owner_references =
        vec![OwnerReference { api_version, kind, name, uid, controller: Some(true), block_owner_deletion: None }];
    shown
}

fn sources(clusters: &BTreeSet<String>, namespace: &str) -> Vec<Source> {
    clusters.iter().map(|cluster| Source::new(cluster, namespace)).collect()
}

fn warnings(missing: &[Missing]) -> Vec<String> {
    missing.iter().map(|missing| format!("partial answer, without the pods of {missing}")).collect()
}

fn failure(missing: Missing) -> ApiError {
    ApiError::unavailable(missing)
}
