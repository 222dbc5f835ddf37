//! Pauses, resumes, approves and undoes a rollout. Each is one conditional write to a binding's status.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::rollout::{NOT_TAKEN_IN, Phase, RolloutStatus, UNRECORDED};
use serde_json::json;

use super::{Report, follow};
use crate::forecast::bindings::{self, Bindings};

/// How long to wait for the hub to take in an edit of the template, which would otherwise overtake the command.
const CATCH_UP: Duration = Duration::from_secs(3);
const TRIES: usize = 20;

/// What a command knows of the status that it changes.
#[derive(Clone, Copy)]
pub struct Sight {
    /// The revision when the command began.
    first: i64,
    /// Whether the status is about the template as that is now.
    is_current: bool,
}

pub fn pause(rollout: &mut RolloutStatus) -> String {
    rollout.pause();
    "paused".into()
}

pub fn resume(rollout: &mut RolloutStatus) -> String {
    let (was_paused, has_stopped) = (rollout.paused, rollout.undone || !rollout.failure.is_empty());
    rollout.resume();
    match (was_paused, has_stopped) {
        (true, true) => format!("no longer paused; resume once more to try revision {} again", rollout.revision),
        (true, false) => "resumed".into(),
        (false, true) => format!("revision {} is tried again", rollout.revision),
        (false, false) => "was not paused, failed or undone".into(),
    }
}

pub fn undo(rollout: &mut RolloutStatus, sight: Sight, revision: Option<i64>) -> Result<String> {
    check_revision(rollout, revision.unwrap_or(sight.first))?;
    // The user means the edit that the hub has yet to see, and every cluster would lose the good revision before it.
    ensure!(sight.is_current || !rollout.is_complete(), NOT_TAKEN_IN);
    ensure!(rollout.undo(), "the hub has no earlier revision of it: apply the manifest that you want");
    Ok(format!(
        "revision {} is undone: every cluster goes back to revision {}, until the object or an override changes",
        rollout.revision, rollout.stable_revision
    ))
}

pub fn approve(
    binding: &ResourceBinding,
    rollout: &mut RolloutStatus,
    sight: Sight,
    stage: Option<&str>,
    revision: Option<i64>,
) -> Result<String> {
    let present = rollout.revision;
    check_revision(rollout, revision.unwrap_or(sight.first))?;
    ensure!(!rollout.is_complete() && !rollout.undone, "no revision of it is under way");
    ensure!(
        revision.is_some() || rollout.replaced_revision == UNRECORDED,
        "revision {present} came while {} was under way: look at it, and approve it with --revision {present}",
        rollout.replaced_revision
    );
    let stages = binding.spec.rollout.iter().flat_map(|terms| &terms.stages);
    let mut gated = Vec::from_iter(stages.filter(|stage| stage.require_approval).map(|stage| stage.name.as_str()));
    // An edit of the stages lifts no approval that the revision has come to need.
    for stage in &rollout.unapproved_stages {
        if !gated.contains(&stage.as_str()) {
            gated.push(stage);
        }
    }
    ensure!(!gated.is_empty(), "none of its stages needs approval");
    let stage = match stage {
        Some(stage) if gated.contains(&stage) => stage.to_owned(),
        Some(stage) => bail!("{stage:?} is not among the stages that need approval: {}", gated.join(", ")),
        None if rollout.phase == Phase::AwaitingApproval => rollout.stage.clone(),
        None => bail!("no stage waits for approval yet: to approve ahead, give --stage ({})", gated.join(", ")),
    };
    rollout.approve(&stage);
    Ok(format!("revision {present} is approved for the stage {stage}"))
}

fn check_revision(rollout: &RolloutStatus, meant: i64) -> Result<()> {
    let present = rollout.revision;
    ensure!(meant == present, "its revision is now {present}, not {meant}: see `flotilla rollout status`");
    Ok(())
}

/// `command` returns what to tell the user.
pub async fn carry_out(
    hub: &mut Bindings,
    binding: &ResourceBinding,
    command: impl Fn(&ResourceBinding, &mut RolloutStatus, Sight) -> Result<String>,
) -> Result<Report> {
    let first = binding.status.rollout.as_ref().map_or(UNRECORDED, |rollout| rollout.revision);
    let (mut binding, is_current) = follow(hub, binding, Some(CATCH_UP), |_, is_current| is_current).await?;
    let meant = binding.status.rollout.as_ref().context("its rollout has not begun: see `flotilla explain`")?.revision;
    for _ in 0..TRIES {
        let rollout = binding.status.rollout.clone().filter(|rollout| rollout.revision == meant);
        let mut rollout = rollout.context("it has just changed: look at its status, and try again")?;
        rollout.message = command(&binding, &mut rollout, Sight { first, is_current })?;
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": binding.metadata.resource_version},
            {"op": "replace", "path": "/status/rollout", "value": rollout},
        ]);
        let path = format!("{}/status", bindings::path(&binding));
        match hub.client.patch(&path, "application/json-patch+json", &patch).await {
            Err(error) if error.is_conflict() => binding = hub.reread(&binding).await?,
            written => return Ok(Report::of(&serde_json::from_value(written?)?)),
        }
    }
    bail!("its binding keeps changing: try again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_acts_only_on_a_revision_that_the_user_can_have_seen() {
        let stages = json!([{"name": "prod", "requireApproval": true}]);
        let binding: ResourceBinding =
            serde_json::from_value(json!({"spec": {"rollout": {"stages": stages}}})).unwrap();
        // The revision is 3 by the time of the write.
        for (first, given, replaced_revision, approves, undoes) in [
            (3, None, UNRECORDED, true, true),
            (2, None, UNRECORDED, false, false),
            (2, Some(3), UNRECORDED, true, true),
            (3, Some(2), UNRECORDED, false, false),
            // Undoing either leads to the same stable revision.
            (3, None, 2, false, true),
            (3, Some(3), 2, true, true),
        ] {
            let status = RolloutStatus { revision: 3, stable_revision: 1, replaced_revision, ..Default::default() };
            let sight = Sight { first, is_current: true };
            let approved = approve(&binding, &mut status.clone(), sight, Some("prod"), given).is_ok();
            let undone = undo(&mut status.clone(), sight, given).is_ok();
            assert_eq!((approved, undone), (approves, undoes), "{first} {given:?} {replaced_revision}");
        }
    }
}
