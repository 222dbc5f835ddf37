//! The one door through which the hub removes a Work. It takes a reason, and leaves it on the Work, in the log, in an
//! event and in a metric. A Work that may not pass yet says why in its marks.

mod usages;
mod watchman;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{
    Fate, KEPT, KEPT_BECAUSE, Kept, PRUNE, REASON, Removal, Standing, USED_BY_RELEASED, Unjoin, WITHDRAWN,
};
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{AWAIT_REMOVAL, CLUSTERS, WORKS, cluster_of_namespace};
use flotilla_metrics as metrics;
use flotilla_plan::MemberCopy;
use flotilla_plan::brake::{Brake, Case, Limits};
use flotilla_plan::removal::{Verdict, wait_for_approval};
use flotilla_store::Cache;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::Instant;

use self::usages::Usages;
pub use self::usages::{Keepers, selected};
pub use self::watchman::run;
use super::events::{self, Severity};
use super::{Context, karmada_agent};

static REMOVALS: LazyLock<Family<[(&str, String); 2], Counter>> =
    LazyLock::new(|| metrics::register("flotilla_removals", "Works that the hub has removed"));

pub struct Door {
    usages: Usages,
    brake: Mutex<Brake>,
    began: Instant,
    /// Tells the watchman that there is something to look after.
    stirred: Notify,
}

impl Door {
    pub fn new(cache: &Cache, limits: Limits) -> Self {
        let brake = Mutex::new(Brake::new(limits));
        Self { usages: Usages::new(cache), brake, began: Instant::now(), stirred: Notify::new() }
    }

    /// Tells the brake that a copy is wanted where it is.
    pub fn stays(&self, cluster: &str, work: &str) {
        self.brake.lock().forget(cluster, work, self.uptime());
    }

    fn uptime(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Context {
    /// None if the cluster is not joined.
    pub fn standing(&self, cluster: &str) -> Option<Standing> {
        self.clusters.get(&CLUSTERS.key("", cluster)).map(|cluster| Standing::of(&cluster))
    }

    pub fn copy_of(&self, work: &Work) -> MemberCopy {
        MemberCopy::of(work, |manifest, status| self.interpreter.vitals(manifest, status))
    }

    fn standing_of(&self, work: &ObjectKey) -> Standing {
        cluster_of_namespace(&work.namespace).and_then(|cluster| self.standing(cluster)).unwrap_or_default()
    }
}

/// For a Work that no binding plans for.
pub async fn remove(context: &Context, work: &Arc<Object>, removal: Removal) -> Result<(), ApiError> {
    let parsed: Work = work.parse().map_err(ApiError::internal)?;
    let (copy, standing) = (context.copy_of(&parsed), context.standing_of(&work.key));
    let verdict = match parsed.is_a_question() {
        true => Verdict::Remove(removal),
        false => wait_for_approval(removal, &standing, &copy, Timestamp::now()),
    };
    pass(context, (work, &copy), verdict, |_| {}).await.map(drop)
}

/// Acts on the planner's verdict, as far as the brake allows. `terms` are written to a Work that is kept. Returns
/// false if the brake must be asked again in a moment.
pub async fn pass(
    context: &Context,
    (work, copy): (&Arc<Object>, &MemberCopy),
    verdict: Verdict,
    terms: impl FnOnce(&mut Value),
) -> Result<bool, ApiError> {
    let Context { registry, door, works, .. } = context;
    let (cluster, standing) =
        (cluster_of_namespace(&work.key.namespace).unwrap_or_default(), context.standing_of(&work.key));
    let (case, sizes) =
        (Case { cluster, work: &work.key.name, copy, standing: &standing, verdict }, works.sizes(cluster));
    let judged = {
        let mut brake = door.brake.lock();
        let judged = brake.judge(case, sizes, (Timestamp::now(), door.uptime()));
        if !brake.is_idle() {
            door.stirred.notify_one();
        }
        judged
    };
    match judged {
        None => return Ok(false),
        Some(Verdict::Stay) if copy.kept.is_none() && copy.prune.is_none() => {}
        Some(Verdict::Stay) => drop(registry.edit(work, |work| mark_kept(work, None)).await?),
        Some(Verdict::Keep(kept)) => {
            let keep = |work: &mut Value| {
                terms(work);
                mark_kept(work, Some(&kept));
            };
            registry.edit(work, keep).await?;
        }
        Some(Verdict::Remove(removal)) => withdraw(context, (work, copy), removal, &standing).await?,
    }
    Ok(true)
}

/// With None, also takes back a wish to prune it.
pub fn mark_kept(work: &mut Value, kept: Option<&Kept>) {
    work.set(&["metadata", "labels", KEPT], kept.map(|kept| kept.hold.state().to_string()));
    work.set(&["metadata", "annotations", KEPT_BECAUSE], kept.map(|kept| json!(kept).to_string()));
    let withdrawal = kept.and_then(|kept| kept.withdrawal.as_ref());
    work.set(&["metadata", "labels", WITHDRAWN], withdrawal.map(|_| "true"));
    work.set(&["metadata", "annotations", WITHDRAWN], withdrawal.map(|it| json!(it).to_string()));
    if kept.is_none() {
        work.unset(&["metadata", "annotations", PRUNE]);
    }
}

async fn withdraw(
    context: &Context,
    (work, copy): (&Arc<Object>, &MemberCopy),
    Removal { reason, mut fate }: Removal,
    standing: &Standing,
) -> Result<(), ApiError> {
    let registry = &context.registry;
    // karmada-agent would not look at what a namespace or a CRD holds.
    if copy.is_container && karmada_agent::serves(registry.cache(), &work.key) {
        fate = Fate::Release;
    }
    if fate == Fate::Release && matches!(standing.unjoin, None | Some(Unjoin::Move)) {
        spare_what_it_needs(context, work).await?;
    }
    let last_word = |work: &mut Value| {
        work.unset(&["metadata", "labels", KEPT]);
        work.unset(&["metadata", "annotations", KEPT_BECAUSE]);
        work.set(&["metadata", "annotations", REASON], reason.to_string());
        work.set(&["metadata", "annotations", AWAIT_REMOVAL], (fate == Fate::DeleteAndAwait).then_some("true"));
        work.set(&["spec", "preserveResourcesOnDeletion"], fate == Fate::Release);
        flotilla_plan::restore::resume(work);
    };
    registry.remove(&registry.edit(work, last_word).await?).await?;
    tell(context, work, Removal { reason, fate }).await;
    Ok(())
}

/// A copy that runs on must not lose its ConfigMaps and Services later. They are marked before the hub forgets it.
async fn spare_what_it_needs(context: &Context, user: &Object) -> Result<(), ApiError> {
    let registry = &context.registry;
    for name in usages::needed_by(context, &user.key) {
        let used = registry.cache().get(&WORKS.key(&user.key.namespace, &name));
        if let Some(used) = used.filter(|used| !used.is_deleting() && used.annotation(USED_BY_RELEASED).is_none()) {
            let mark = |used: &mut Value| used.set(&["metadata", "annotations", USED_BY_RELEASED], &*user.key.name);
            registry.edit(&used, mark).await?;
        }
    }
    Ok(())
}

async fn tell(context: &Context, work: &Object, Removal { reason, fate }: Removal) {
    REMOVALS.get_or_create(&[("reason", reason.to_string()), ("fate", fate.to_string())]).inc();
    let (registry, work_spec) = (&context.registry, work.parse_without_status::<Work>().unwrap_or_default());
    let (copy, cluster) = (Identity::of_manifest(work_spec.manifest()), cluster_of_namespace(&work.key.namespace));
    let Some(cluster) = cluster.filter(|_| !copy.name.is_empty()) else { return };
    tracing::info!(cluster, %copy, %reason, %fate, "a copy is removed");
    let done = if fate == Fate::Release { "left running, unmanaged" } else { "deleted" };
    let template = copy.key(&registry.catalog()).and_then(|key| registry.cache().get(&key));
    // With no template to tell, one event on the cluster counts them all.
    let (about, message) = match template {
        Some(template) => (Some(template), format!("Its copy in {cluster} is {done}: {reason}")),
        None => (registry.cache().get(&CLUSTERS.key("", cluster)), format!("Copies are {done}: {reason}")),
    };
    if let Some(about) = about {
        events::record(registry, &about, Severity::Normal, "CopyRemoved", &message).await;
    }
}
