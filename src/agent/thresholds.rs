//! Decides when a run of probes is long enough to turn the Ready condition, so that a flapping member moves nothing.

use tokio::time::Instant;

use super::Thresholds;

/// The latest probes that had one outcome.
#[derive(Default)]
pub(super) struct Streak {
    /// None until a probe fails: a new agent, as after a mended credential, has no flapping to wait out.
    since: Option<(bool, Instant)>,
}

impl Streak {
    /// Takes in a probe, and returns whether the condition may say so. `reported` is what it says now, if the member
    /// has ever been ready.
    pub fn confirms(&mut self, succeeded: bool, reported: Option<bool>, thresholds: Thresholds) -> bool {
        if self.since.map_or(!succeeded, |(outcome, _)| outcome != succeeded) {
            self.since = Some((succeeded, Instant::now()));
        }
        let needed = if succeeded { thresholds.success } else { thresholds.failure };
        reported != Some(!succeeded) || self.since.is_none_or(|(_, since)| since.elapsed() >= needed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_condition_turns_only_after_an_unbroken_run() {
        let thresholds = Thresholds { success: Duration::from_secs(20), failure: Duration::from_secs(30) };
        // A probe every 10 s, and the condition after each.
        for (mut reported, probes, conditions) in [
            (Some(true), "+---+---+", "+++++++++"),
            (Some(true), "----++-+++", "+++------+"),
            (Some(false), "+", "+"),
            (Some(false), "-+++", "---+"),
            (None, "-", "-"),
        ] {
            let (mut streak, mut seen) = (Streak::default(), String::new());
            for succeeded in probes.chars().map(|probe| probe == '+') {
                if streak.confirms(succeeded, reported, thresholds) {
                    reported = Some(succeeded);
                }
                seen.push(if reported == Some(true) { '+' } else { '-' });
                tokio::time::advance(Duration::from_secs(10)).await;
            }
            assert_eq!(seen, conditions, "{probes}");
        }
    }
}
