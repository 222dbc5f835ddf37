//! Maintenance windows: the hours, on a cluster's own clock, in which it may start on a new revision. Not in Karmada.
//!
//! A window is never open while that clock shows a time outside it, so a change of the clocks can only shorten one.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

/// On a Cluster: the IANA name of its time zone. A label's value could not hold the slash.
pub const TIME_ZONE: &str = "flotilla.io/time-zone";
pub const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
pub const MINUTES_A_DAY: u16 = 24 * 60;
/// From yesterday to two weeks ahead, since a change of the clocks can swallow a weekly window.
const DAYS_SEARCHED: usize = 17;

wire_structs! {
    Window {
        required {
            /// `HH:MM`.
            start: String,
            /// On the next day, if it is before the start.
            end: String,
        }
        optional {
            /// Those on which it starts. Empty means all.
            days: Vec<String>,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    OpenUntil(Timestamp),
    ClosedUntil(Timestamp),
    /// No window can be read, as in a binding that was written by hand.
    Never,
}

/// The minutes since midnight in `00:00` to `24:00`.
pub fn minutes(text: &str) -> Option<u16> {
    let number = |part: &str| {
        let is_two_digits = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_digit());
        part.parse::<u16>().ok().filter(|_| is_two_digits)
    };
    let (hour, minute) = text.split_once(':')?;
    let minute = number(minute).filter(|minute| *minute < 60)?;
    Some(number(hour)? * 60 + minute).filter(|minutes| *minutes <= MINUTES_A_DAY)
}

pub fn opening(windows: &[Window], zone: &TimeZone, now: Timestamp) -> Opening {
    let yesterday = zone.to_datetime(now).date().yesterday().ok();
    let dates = std::iter::successors(yesterday, |date| date.tomorrow().ok()).take(DAYS_SEARCHED);
    let spans = dates.flat_map(|date| windows.iter().filter_map(move |window| window.on(date, zone)));
    match spans.filter(|(_, end)| now < *end).min() {
        Some((start, end)) if start <= now => Opening::OpenUntil(end),
        Some((start, _)) => Opening::ClosedUntil(start),
        None => Opening::Never,
    }
}

impl Window {
    /// When it opens on a date, and when it closes again.
    fn on(&self, date: Date, zone: &TimeZone) -> Option<(Timestamp, Timestamp)> {
        let day = DAYS[date.weekday().to_monday_zero_offset() as usize];
        if !self.days.is_empty() && self.days.iter().all(|listed| listed != day) {
            return None;
        }
        let (from, to) = (minutes(&self.start)?, minutes(&self.end)?);
        let to = if to < from { to + MINUTES_A_DAY } else { to };
        let start = zone.to_ambiguous_timestamp(at(date, from)?).later().ok()?;
        let end = zone.to_ambiguous_timestamp(at(date, to)?).earlier().ok()?;
        (start < end).then_some((start, end))
    }
}

/// So many minutes of the wall clock after a date's midnight.
fn at(date: Date, minutes: u16) -> Option<DateTime> {
    let since_midnight = jiff::SignedDuration::from_secs(i64::from(minutes) * 60);
    DateTime::from(date).checked_add(since_midnight).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::time::zone;

    fn window(days: &[&str], start: &str, end: &str) -> Window {
        Window { days: days.iter().map(ToString::to_string).collect(), start: start.into(), end: end.into() }
    }

    #[test]
    fn a_window_follows_the_clock_of_its_zone() {
        let time = |text: &str| format!("2026-{text}:00Z").parse::<Timestamp>().unwrap();
        let open = |until| Opening::OpenUntil(time(until));
        let closed = |until| Opening::ClosedUntil(time(until));
        let (night, friday) = (window(&[], "22:00", "04:00"), window(&["Fri"], "22:00", "04:00"));
        for (window, name, now, expected) in [
            (&night, "Europe/Berlin", "01-15T20:59", closed("01-15T21:00")),
            (&night, "Europe/Berlin", "01-15T21:00", open("01-16T03:00")),
            (&night, "Europe/Berlin", "01-16T03:00", closed("01-16T21:00")),
            (&night, "Europe/Berlin", "07-15T20:00", open("07-16T02:00")),
            (&night, "Asia/Kathmandu", "01-15T12:00", closed("01-15T16:15")),
            // The small hours of Saturday belong to Friday's window, and those of Friday do not.
            (&friday, "UTC", "01-17T01:00", open("01-17T04:00")),
            (&friday, "UTC", "01-16T01:00", closed("01-16T22:00")),
            (&friday, "Pacific/Auckland", "01-16T22:00", closed("01-23T09:00")),
            (&window(&["Sun"], "00:00", "24:00"), "UTC", "01-18T23:59", open("01-19T00:00")),
            // The clocks skip this hour on 29 March, and show it twice on 25 October.
            (&window(&["Sun"], "02:00", "03:00"), "Europe/Berlin", "03-23T00:00", closed("04-05T00:00")),
            (&window(&["Sun"], "02:00", "03:00"), "Europe/Berlin", "10-25T00:30", closed("10-25T01:00")),
            (&window(&[], "2am", "03:00"), "UTC", "01-15T02:30", Opening::Never),
        ] {
            let found = opening(std::slice::from_ref(window), &zone(name).unwrap(), time(now));
            assert_eq!(found, expected, "{window:?} in {name} at {now}");
        }
        assert!(["", "Local", "Europe/Atlantis", "../etc/localtime"].iter().all(|name| zone(name).is_none()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn it_is_open_only_while_the_wall_clock_is_inside_and_opens_when_it_says(
            name in prop::sample::select(vec!["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Tokyo"]),
            // The eves of the days on which their clocks change.
            eve in prop::sample::select(vec!["03-28", "04-04", "09-05", "10-03", "10-24"]),
            minute in 0..3 * 1440i64,
            (from, length) in (0..48i32, 1..48i32),
        ) {
            let text = |half_hours: i32| format!("{:02}:{:02}", half_hours % 48 / 2, half_hours % 2 * 30);
            let (windows, zone) = ([window(&[], &text(from), &text(from + length))], zone(name).unwrap());
            let eve: Timestamp = format!("2026-{eve}T00:00:00Z").parse().unwrap();
            let now = eve + jiff::SignedDuration::from_secs(minute * 60);
            let opens = match opening(&windows, &zone, now) {
                Opening::OpenUntil(_) => now,
                Opening::ClosedUntil(start) => start,
                Opening::Never => panic!("a daily window never opens"),
            };
            let clock = zone.to_datetime(opens);
            let half_hours = i32::from(clock.hour()) * 2 + i32::from(clock.minute()) / 30;
            prop_assert!(opens >= now && (half_hours - from).rem_euclid(48) < length, "{}", clock);
            prop_assert!(matches!(opening(&windows, &zone, opens), Opening::OpenUntil(end) if end > opens));
        }
    }
}
