//! A cron schedule in a time zone. A time that a change of the clocks skips or repeats fires once.

use croner::Cron;
use croner::parser::{CronParser, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadSchedule {
    #[error("must be five cron fields, six with seconds first, or a name such as @daily: {0}")]
    Pattern(String),
    #[error("must be an IANA time zone, such as Europe/Paris")]
    Zone,
}

impl Schedule {
    /// An empty `zone` is UTC, so that it does not matter which host leads.
    pub fn new(pattern: &str, zone: &str) -> Result<Self, BadSchedule> {
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).build();
        let cron = parser.parse(pattern).map_err(|error| BadSchedule::Pattern(error.to_string()))?;
        let zone = match zone {
            "" => TimeZone::UTC,
            name => crate::time::zone(name).ok_or(BadSchedule::Zone)?,
        };
        Ok(Self { cron, zone })
    }

    pub fn first_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&self.local(time)?, false).ok().map(|next| next.timestamp())
    }

    /// At `time` or before.
    pub fn latest_by(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&self.local(time)?, true).ok().map(|last| last.timestamp())
    }

    fn local(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_follows_its_zone_through_changes_of_the_clocks() {
        for (pattern, zone, after, expected) in [
            ("0 9 * * *", "", "2025-01-01T09:00:00.5Z", "2025-01-02T09:00:00Z"),
            ("0 9 * * MON-FRI", "Asia/Kolkata", "2025-01-03T04:00:00Z", "2025-01-06T03:30:00Z"),
            ("0/20 * * * *", "UTC", "2025-01-01T00:20:00Z", "2025-01-01T00:40:00Z"),
            ("@daily", "America/New_York", "2025-07-01T00:00:00Z", "2025-07-01T04:00:00Z"),
            ("30 2 * * *", "Europe/Paris", "2025-03-29T12:00:00Z", "2025-03-30T01:00:00Z"),
            ("30 2 * * *", "Europe/Paris", "2025-10-25T12:00:00Z", "2025-10-26T00:30:00Z"),
            ("30 2 * * *", "Europe/Paris", "2025-10-26T00:30:00Z", "2025-10-27T01:30:00Z"),
        ] {
            let (schedule, expected) = (Schedule::new(pattern, zone).unwrap(), expected.parse().unwrap());
            assert_eq!(schedule.first_after(after.parse().unwrap()), Some(expected), "{pattern} {after}");
            assert_eq!(schedule.latest_by(expected), Some(expected), "{pattern} {after}");
        }
    }

    #[test]
    fn the_program_brings_its_own_zones() {
        assert!(crate::time::zone("Asia/Shanghai").is_some());
    }
}
