//! A column, and the ways of writing a cell that many columns share.

use jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;
use crate::{selector, time};

pub(super) struct Column {
    pub name: &'static str,
    /// Its OpenAPI type.
    pub kind: &'static str,
    /// Whether only `-o wide` shows it.
    pub wide: bool,
    pub cell: fn(&Value) -> Value,
}

pub(super) const NONE: &str = "<none>";
pub(super) const UNKNOWN: &str = "<unknown>";
pub(super) const UNSET: &str = "<unset>";

pub(super) const NAME: Column = column("Name", |it| it.name().into());
pub(super) const AGE: Column = column("Age", |it| age(&it["metadata"]["creationTimestamp"]).into());
pub(super) const CREATED_AT: Column = column("Created At", |it| it["metadata"]["creationTimestamp"].clone()).of("date");

pub(super) const fn column(name: &'static str, cell: fn(&Value) -> Value) -> Column {
    Column { name, kind: "string", wide: false, cell }
}

pub(super) const fn wide(name: &'static str, cell: fn(&Value) -> Value) -> Column {
    Column { name, kind: "string", wide: true, cell }
}

impl Column {
    pub const fn of(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }
}

/// A scalar as text, without quotes. Null is empty.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A scalar as text, or `absent` if that is empty.
pub(super) fn or(value: &Value, absent: &str) -> Value {
    text_or(plain(value), absent)
}

pub(super) fn text_or(text: String, absent: &str) -> Value {
    if text.is_empty() { absent.into() } else { text.into() }
}

pub(super) fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

/// How many items or entries a list or map has.
pub(super) fn size(value: &Value) -> usize {
    value.as_object().map_or(value.items(&[]).len(), serde_json::Map::len)
}

pub(super) fn join(texts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(texts).join(separator)
}

/// One field of each item of a list.
pub(super) fn each(list: &Value, field: &str) -> String {
    join(list.items(&[]).iter().map(|item| plain(&item[field])), ",")
}

/// The first three texts, and how many more there are.
pub(super) fn first_few(texts: impl IntoIterator<Item = String>) -> String {
    let mut texts = texts.into_iter();
    let shown = join(texts.by_ref().take(3), ",");
    match texts.count() {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

pub(super) fn selector(selector: &Value) -> Value {
    text_or(selector::to_text(selector), NONE)
}

pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object.items(&["status", "conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub(super) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The time since a timestamp.
pub(super) fn age(since: &Value) -> String {
    elapsed(since, &Value::Null).unwrap_or_else(|| UNKNOWN.into())
}

/// The time from `start` to `end`, or until now if there is no end.
pub(super) fn elapsed(start: &Value, end: &Value) -> Option<String> {
    let end = time::parse(end.text(&[])).unwrap_or_else(Timestamp::now);
    Some(duration(end.duration_since(time::parse(start.text(&[]))?).as_secs()))
}

/// Two or three significant digits: `90s`, `3m20s`, `45m`, `2d3h`.
pub(super) fn duration(seconds: i64) -> String {
    type Unit = (i64, &'static str);
    const SECOND: Unit = (1, "s");
    const MINUTE: Unit = (60, "m");
    const HOUR: Unit = (3600, "h");
    const DAY: Unit = (24 * HOUR.0, "d");
    const YEAR: Unit = (365 * DAY.0, "y");
    // Below how many of which unit to use it, and the smaller unit that follows it.
    const SCALES: [(i64, Unit, Option<Unit>); 8] = [
        (120, SECOND, None),
        (10, MINUTE, Some(SECOND)),
        (180, MINUTE, None),
        (8, HOUR, Some(MINUTE)),
        (48, HOUR, None),
        (8, DAY, Some(HOUR)),
        (730, DAY, None),
        (8, YEAR, Some(DAY)),
    ];
    if seconds < -1 {
        return "<invalid>".into();
    }
    let seconds = seconds.max(0);
    let scale = SCALES.into_iter().find(|(below, (size, _), _)| seconds / size < *below);
    let (_, (size, symbol), minor) = scale.unwrap_or((0, YEAR, None));
    match minor.map(|(minor, symbol)| (seconds % size / minor, symbol)) {
        Some((rest @ 1.., minor)) => format!("{}{symbol}{rest}{minor}", seconds / size),
        _ => format!("{}{symbol}", seconds / size),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_two_or_three_digits() {
        let seconds = [-5, -1, 119, 120, 200, 601, 11_000, 90_000, 180_000, 900_000, 70_000_000, 300_000_000];
        assert_eq!(join(seconds.map(duration), " "), "<invalid> 0s 119s 2m 3m20s 10m 3h3m 25h 2d2h 10d 2y80d 9y");
    }
}
