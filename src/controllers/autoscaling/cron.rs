//! CronFederatedHPA: sets a template's count, or a FederatedHPA's bounds, by the clock.
//!
//! The target is written before the status. A crash between the two repeats a firing, and never loses one.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::autoscaling::{
    CRON_FEDERATED_HPAS, CronFederatedHpa, FEDERATED_HPAS, FederatedHpa, SCALABLE, is_federated_hpa,
};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_plan::autoscale::cron::{self, Setting};
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::target::Target;
use crate::events::{self, Severity};
use crate::{Context, WORKERS, trouble};

/// Timers do not follow the wall clock when that is set, or the host sleeps.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

enum Subject {
    Template(Target),
    Autoscaler(Arc<Object>),
}

pub async fn run(context: Arc<Context>) {
    let queue = Queue::new("cron-federated-hpa");
    let adding = queue.clone();
    let _observer = context.registry.cache().observe_from(&[CRON_FEDERATED_HPAS], move |change| {
        if change.key().collection == CRON_FEDERATED_HPAS {
            adding.add(change.key().clone());
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |key| turn(&context.registry, &queue, key)).await;
}

async fn turn(registry: &Registry, queue: &Queue<ObjectKey>, key: ObjectKey) -> Result<(), ApiError> {
    let Some(object) = registry.cache().get(&key).filter(|object| !object.is_deleting()) else { return Ok(()) };
    let timetable: CronFederatedHpa = object.parse().map_err(ApiError::internal)?;
    let found = subject(registry, &key.namespace, &timetable);
    let plan = cron::plan(&timetable, found.as_ref().map(|(_, it)| *it).map_err(String::clone), Timestamp::now());
    match (found, plan.setting) {
        (Ok((_, before)), Some(after)) if before == after => {}
        (Ok((Subject::Template(target), _)), Some(Setting::Count(count))) => target.scale(registry, count).await?,
        (Ok((Subject::Autoscaler(autoscaler), _)), Some(Setting::Bounds { least, most })) => {
            let bound = |new: &mut Value| {
                new.set(&["spec", "minReplicas"], least);
                new.set(&["spec", "maxReplicas"], most);
            };
            registry.edit(&autoscaler, bound).await?;
        }
        _ => {}
    }
    if plan.status != timetable.status {
        registry.set_status(&object, json!(plan.status)).await?;
    }
    for (rule, outcome) in plan.fired {
        let (severity, reason, what) = match outcome {
            Ok(Setting::Count(count)) => (Severity::Normal, "Scaled", format!("{count} replicas")),
            Ok(Setting::Bounds { least, most }) => (Severity::Normal, "Scaled", format!("{least} to {most} replicas")),
            Err(why) => (Severity::Warning, "ScaleFailed", why),
        };
        events::record(registry, &object, severity, reason, &format!("rule {rule}: {what}")).await;
    }
    if let Some(next) = plan.next {
        let wait = Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default();
        queue.add_after(key, wait.min(LONGEST_WAIT));
    }
    Ok(())
}

fn subject(registry: &Registry, namespace: &str, timetable: &CronFederatedHpa) -> Result<(Subject, Setting), String> {
    let named = &timetable.spec.scale_target_ref;
    if !is_federated_hpa(&named.api_version, &named.kind) {
        let target = Target::named(registry, namespace, named)?;
        let count = Setting::Count(target.count);
        return Ok((Subject::Template(target), count));
    }
    let key = FEDERATED_HPAS.key(namespace, &named.name);
    let object = registry.cache().get(&key).ok_or_else(|| ApiError::not_found(&key).message)?;
    let spec = object.parse::<FederatedHpa>().map_err(|error| error.to_string())?.spec;
    if let Some(scalable) = timetable.metadata.annotations.get(SCALABLE) {
        let scaled = Identity { namespace, ..Identity::of(&spec.scale_target_ref) };
        let entries = scaled
            .key(&registry.catalog())
            .map(|it| [it.collection.to_string(), format!("{}/{}", it.collection, it.name)]);
        if !entries.into_iter().flatten().any(|entry| scalable.split(' ').any(|allowed| allowed == entry)) {
            return Err(format!(
                "its author could not scale {} {}: have someone who can remove the annotation {SCALABLE}",
                scaled.kind, scaled.name
            ));
        }
    }
    Ok((
        Subject::Autoscaler(object),
        Setting::Bounds { least: spec.min_replicas.unwrap_or(1), most: spec.max_replicas },
    ))
}
