//! What a CronFederatedHPA does now. Each rule's stored `nextExecutionTime` is its only memory, so a firing that falls
//! while nobody leads is still due afterwards.

use flotilla_api::karmada::autoscaling::{
    CronFederatedHpa, CronFederatedHpaStatus, CronRule, Execution, ExecutionHistory,
};
use flotilla_api::schedule::Schedule;
use flotilla_api::time;
use jiff::Timestamp;

const HISTORY_LIMIT: i32 = 3;

/// What the rules set in their target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Count(i32),
    Bounds { least: i32, most: i32 },
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// After all the firings, if any succeeded. The target never sees the steps between.
    pub setting: Option<Setting>,
    /// The rules that fired, in order, each with what came of it.
    pub fired: Vec<(String, Result<Setting, String>)>,
    pub status: CronFederatedHpaStatus,
    pub next: Option<Timestamp>,
}

/// `target` is what the target has now, or why it cannot be set.
pub fn plan(cron: &CronFederatedHpa, mut target: Result<Setting, String>, now: Timestamp) -> Plan {
    // If it has never been edited, its rules have stood since it was made, even if no leader has seen them.
    let made = cron.metadata.creation_timestamp.as_deref().and_then(time::parse);
    let made = made.filter(|_| cron.metadata.generation == 1);
    let (mut histories, mut due, mut upcoming) = (Vec::new(), Vec::new(), Vec::new());
    for (index, rule) in cron.spec.rules.iter().enumerate() {
        let old = cron.status.execution_histories.iter().find(|history| history.rule_name == rule.name);
        let schedule = Schedule::new(&rule.schedule, &rule.time_zone).ok().filter(|_| rule.suspend != Some(true));
        let mut next = None;
        if let Some(schedule) = schedule {
            let awaited = match old {
                Some(old) => old.next_execution_time.as_deref().and_then(time::parse),
                None => made.and_then(|made| schedule.first_after(made)),
            };
            // A time that the schedule does not have is left from before an edit.
            if awaited.is_some_and(|at| at <= now && schedule.latest_by(at) == Some(at)) {
                due.extend(schedule.latest_by(now).map(|at| (at, index)));
            }
            next = schedule.first_after(now);
        }
        upcoming.extend(next);
        histories.push(ExecutionHistory {
            rule_name: rule.name.clone(),
            next_execution_time: next.map(time::format),
            ..old.cloned().unwrap_or_default()
        });
    }

    due.sort();
    let (mut setting, mut fired) = (None, Vec::new());
    for (at, index) in due {
        let rule = &cron.spec.rules[index];
        let outcome = target.clone().and_then(|before| fire(rule, before));
        if let Ok(after) = outcome {
            target = Ok(after);
            setting = Some(after);
        }
        record(&mut histories[index], rule, outcome.as_ref().err(), at, now);
        fired.push((rule.name.clone(), outcome));
    }
    for (history, rule) in histories.iter_mut().zip(&cron.spec.rules) {
        let limit = |limit: Option<i32>| usize::try_from(limit.unwrap_or(HISTORY_LIMIT)).unwrap_or(0);
        history.successful_executions.truncate(limit(rule.successful_history_limit));
        history.failed_executions.truncate(limit(rule.failed_history_limit));
    }
    let status = CronFederatedHpaStatus { execution_histories: histories };
    Plan { setting, fired, status, next: upcoming.into_iter().min() }
}

fn fire(rule: &CronRule, before: Setting) -> Result<Setting, String> {
    match before {
        Setting::Count(count) => Ok(Setting::Count(rule.target_replicas.unwrap_or(count))),
        Setting::Bounds { least, most } => {
            let least = rule.target_min_replicas.unwrap_or(least);
            let most = rule.target_max_replicas.unwrap_or(most);
            if least > most {
                return Err(format!("minReplicas {least} would be above maxReplicas {most}: set both in the rule"));
            }
            Ok(Setting::Bounds { least, most })
        }
    }
}

fn record(history: &mut ExecutionHistory, rule: &CronRule, failure: Option<&String>, at: Timestamp, now: Timestamp) {
    let times = Execution { schedule_time: time::format(at), execution_time: time::format(now), ..Default::default() };
    if let Some(message) = failure {
        return history.failed_executions.insert(0, Execution { message: message.clone(), ..times });
    }
    let success = Execution {
        applied_replicas: rule.target_replicas,
        applied_min_replicas: rule.target_min_replicas,
        applied_max_replicas: rule.target_max_replicas,
        ..times
    };
    history.successful_executions.insert(0, success);
}
