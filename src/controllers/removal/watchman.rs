//! Looks after what the door holds: lets the brake's time pass, shows each hold on its Cluster, and resumes the Works
//! of a restored cluster once a person has approved.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::removal::{FROM_KARMADA, HELD, KEPT, RESTORED, Standing};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{CLUSTERS, WORKS, cluster_of_namespace, execution_namespace};
use flotilla_plan::restore;
use flotilla_queue::Queue;
use flotilla_store::Change;
use serde_json::json;

use super::mark_kept;
use crate::events::{self, Severity};
use crate::{Context, WORKERS, links, trouble};

const TICK: Duration = Duration::from_millis(500);
/// A new leader's brake learns within this time what the last one held.
const RELEARNING: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>) {
    let queue = Queue::<ObjectKey>::new("removals");
    let (observing, noticed) = (context.clone(), queue.clone());
    let _observer =
        context.registry.cache().observe_from(&[CLUSTERS, WORKS], move |change| notice(&observing, &noticed, change));
    let turn = async |key: ObjectKey| match context.registry.cache().get(&key) {
        Some(cluster) if key.collection == CLUSTERS => show_hold(&context, &queue, &cluster).await,
        Some(work) => resume(&context, &work).await,
        None => Ok(()),
    };
    tokio::join!(trouble::run(&context.registry, &queue, WORKERS, turn), pass_time(&context, &queue));
}

fn notice(context: &Context, queue: &Queue<ObjectKey>, change: &Change) {
    let key = change.key();
    if key.collection == CLUSTERS && !change.is_only_status() {
        queue.add(key.clone());
        let [was, is] =
            [&change.old, &change.new].map(|it| it.as_ref().is_some_and(|it| it.annotation(RESTORED).is_some()));
        if was && !is {
            let works = context.registry.cache().snapshot(&WORKS);
            for work in works.range(Some(&execution_namespace(&key.name)), None) {
                queue.add(work.key.clone());
            }
        }
    } else if key.collection == WORKS {
        match &change.new {
            Some(work) if !work.is_deleting() && is_fenced(work) && !change.is_only_status() => queue.add(key.clone()),
            Some(work) if !work.is_deleting() => {}
            _ => {
                let cluster = cluster_of_namespace(&key.namespace).unwrap_or_default();
                context.door.brake.lock().vanished(cluster, &key.name, context.door.uptime());
            }
        }
    }
}

fn is_fenced(work: &Object) -> bool {
    work.meta.labels.value_of(RESTORED).is_some()
}

async fn pass_time(context: &Context, queue: &Queue<ObjectKey>) {
    let (door, mut shown) = (&context.door, BTreeSet::new());
    loop {
        let (engaged, is_idle) = {
            let mut brake = door.brake.lock();
            brake.tick(|cluster| context.works.sizes(cluster), door.uptime());
            (BTreeSet::from_iter(brake.engaged().map(String::from)), brake.is_idle())
        };
        for cluster in engaged.symmetric_difference(&shown) {
            queue.add(CLUSTERS.key("", cluster));
        }
        shown = engaged;
        if !door.usages.drop_idle() && is_idle {
            door.stirred.notified().await;
        }
        tokio::time::sleep(TICK).await;
    }
}

/// The change of the condition is also what wakes the bindings that were held.
async fn show_hold(context: &Context, queue: &Queue<ObjectKey>, object: &Arc<Object>) -> Result<(), ApiError> {
    let Context { registry, door, .. } = context;
    let (name, mut cluster) = (&*object.key.name, object.parse::<Cluster>().map_err(ApiError::internal)?);
    let (standing, conditions) = (Standing::of(&cluster), &mut cluster.status.conditions);
    let was_braked = condition::find(conditions, HELD).is_some_and(|held| held.reason == "Brake");
    let hold = if standing.is_restored && object.annotation(FROM_KARMADA).is_some_and(|phase| phase != "done") {
        Some(("Restored", "`flotilla migrate --from-karmada` has not finished, so the hub changes nothing here"))
    } else if standing.is_restored {
        Some(("Restored", "The hub was restored from a backup, and changes nothing here"))
    } else if door.brake.lock().engaged().any(|engaged| engaged == name) {
        Some(("Brake", "Too much would be removed at once. Undoing the edit releases the hold"))
    } else {
        None
    };
    let Some((reason, why)) = hold else {
        if was_braked && let Some(left) = RELEARNING.checked_sub(door.uptime()) {
            queue.add_after(object.key.clone(), left);
        } else if conditions.extract_if(.., |condition| condition.kind == HELD).count() > 0 {
            registry.set_status(object, json!(cluster.status)).await?;
        }
        return Ok(());
    };
    let message = format!("{why}. `flotilla approve {name}` shows what would change, and asks");
    if condition::set(conditions, Condition::new(HELD, true, reason, &message)) {
        registry.set_status(object, json!(cluster.status)).await?;
        tracing::warn!(cluster = name, reason, "removals are held until a person approves");
        events::record(registry, object, Severity::Warning, HELD, &message).await;
    }
    Ok(())
}

/// Whoever wanted a Work without a binding removed hears of this write, and asks again.
async fn resume(context: &Context, work: &Arc<Object>) -> Result<(), ApiError> {
    let is_held = work.meta.labels.value_of(KEPT).is_some() && links::binding_of(work).is_none();
    if work.is_deleting() || context.standing_of(&work.key).is_restored || !is_fenced(work) && !is_held {
        return Ok(());
    }
    let resume = |work: &mut serde_json::Value| {
        restore::resume(work);
        if is_held {
            mark_kept(work, None);
        }
    };
    context.registry.edit(work, resume).await.map(drop)
}
