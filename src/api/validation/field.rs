//! A place in the object under validation, and the faults that can be reported there.
//!
//! Moving about costs no allocation. A field's path is worked out only when it is at fault, by finding its address
//! in the object.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::{Display, Write};
use std::hash::Hash;

use serde_json::Value;

use super::syntax::Syntax;
use crate::error::FieldError;
use crate::json::Json;
use crate::quantity::Quantity;

/// Enough to act on. A huge list of wrong items must not make a huger reply.
const MAX_FAULTS: usize = 100;
const MAX_QUOTED_BYTES: usize = 256;

pub(super) struct Report<'a> {
    object: &'a Value,
    faults: RefCell<Vec<FieldError>>,
}

impl<'a> Report<'a> {
    pub fn new(object: &'a Value) -> Self {
        Self { object, faults: RefCell::default() }
    }

    pub fn root(&self) -> Field<'_> {
        Field { value: self.object, report: Sink(self.object, &self.faults), anchor: self.object, beyond: [None; 4] }
    }

    pub fn take(&self) -> Vec<FieldError> {
        self.faults.take()
    }
}

#[derive(Clone, Copy)]
struct Sink<'a>(&'a Value, &'a RefCell<Vec<FieldError>>);

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// Null if the field is absent.
    pub value: &'a Value,
    report: Sink<'a>,
    /// The field's path is that of this value in the object, followed by the steps in `beyond`.
    anchor: &'a Value,
    beyond: [Option<Step<'a>>; 4],
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Name(&'a str),
    Key(&'a str),
}

impl<'a> Field<'a> {
    pub fn get(self, name: &'a str) -> Self {
        match self.value.get(name) {
            Some(value) => Self { value, anchor: value, beyond: [None; 4], ..self },
            None => self.step(Step::Name(name), &Value::Null),
        }
    }

    /// A map's entry, whose path is written `map[key]`.
    pub fn key(self, key: &'a str) -> Self {
        self.step(Step::Key(key), &self.value[key])
    }

    /// `value` under the name that Kubernetes reports it by, which is not always its own.
    pub fn alias(self, name: &'a str, value: &'a Value) -> Self {
        self.step(Step::Name(name), value)
    }

    /// The same path, quoting another value.
    pub fn showing(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    fn step(mut self, step: Step<'a>, value: &'a Value) -> Self {
        if let Some(free) = self.beyond.iter_mut().find(|slot| slot.is_none()) {
            *free = Some(step);
        }
        self.showing(value)
    }

    pub fn items(self) -> impl DoubleEndedIterator<Item = Self> {
        self.value.items(&[]).iter().map(move |value| Self { value, anchor: value, beyond: [None; 4], ..self })
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        let entries = self.value.as_object().into_iter().flatten();
        entries.map(move |(key, value)| (key.as_str(), self.step(Step::Key(key), value)))
    }

    /// This field, if it is there.
    pub fn present(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    pub fn is_empty(self) -> bool {
        match self.value {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }

    pub fn is(self, text: &str) -> bool {
        self.value == text
    }

    pub fn is_true(self) -> bool {
        self.value == true
    }

    pub fn text(self) -> &'a str {
        self.value.text(&[])
    }

    /// Absent is zero, as in Go.
    pub fn number(self) -> i64 {
        self.value.as_i64().unwrap_or(0)
    }

    pub fn quantity(self) -> Option<Quantity> {
        self.text().parse().ok()
    }

    /// Reports the field if it is empty, and says whether it has a value.
    pub fn require(self) -> bool {
        if self.is_empty() {
            self.missing("");
        }
        !self.is_empty()
    }

    pub fn required(self, syntax: Syntax) {
        if self.require() {
            self.matches(syntax);
        }
    }

    pub fn optional(self, syntax: Syntax) {
        if !self.is_empty() {
            self.matches(syntax);
        }
    }

    pub fn matches(self, syntax: Syntax) {
        self.text_matches(self.text(), syntax);
    }

    /// Checks a text that belongs to this field, such as one of its keys.
    pub fn text_matches(self, text: &str, syntax: Syntax) {
        if !(syntax.accepts)(text) {
            self.report(|path| FieldError::invalid(path, quotable(&text.into()), syntax.rule));
        }
    }

    /// Checks a field that may be absent.
    pub fn one_of(self, supported: &[&str]) {
        if self.is_set() {
            self.among(supported);
        }
    }

    pub fn required_one_of(self, supported: &[&str]) {
        if self.require() {
            self.among(supported);
        }
    }

    pub fn among(self, supported: &[&str]) {
        if !supported.contains(&self.text()) {
            self.report(|path| FieldError::not_supported(path, quotable(&self.text().into()), supported));
        }
    }

    pub fn at_least(self, least: i64) {
        if self.value.as_i64().is_some_and(|number| number < least) {
            self.invalid(format_args!("must be greater than or equal to {least}"));
        }
    }

    pub fn between(self, least: i64, most: i64) {
        if self.value.as_i64().is_some_and(|number| number < least || number > most) {
            self.invalid(format_args!("must be between {least} and {most}, inclusive"));
        }
    }

    /// Reports the field if `seen` has its identity already.
    pub fn unique<T: Eq + Hash>(self, seen: &mut HashSet<T>, identity: T) {
        if !seen.insert(identity) {
            self.report(|path| FieldError::duplicate(path, quotable(self.value)));
        }
    }

    pub fn immutable(self, old: &Value) {
        if self.value != old {
            self.invalid("field is immutable");
        }
    }

    pub fn forbid_if_set(self, why: impl Display) {
        if self.is_set() {
            self.forbidden(why);
        }
    }

    pub fn invalid(self, why: impl Display) {
        self.report(|path| FieldError::invalid(path, quotable(self.value), why));
    }

    pub fn missing(self, why: impl Display) {
        self.report(|path| FieldError::required(path, why));
    }

    pub fn forbidden(self, why: impl Display) {
        self.report(|path| FieldError::forbidden(path, why));
    }

    pub fn not_found(self) {
        self.report(|path| FieldError::new(path, "FieldValueNotFound", "Not found", quotable(self.value)));
    }

    pub fn at_most_bytes(self, size: usize, most: usize) {
        if size > most {
            self.report(|path| {
                FieldError::new(
                    path,
                    "FieldValueTooLong",
                    "Too long",
                    format_args!("may not be more than {most} bytes"),
                )
            });
        }
    }

    pub fn at_most_items(self, most: usize) {
        let count = self.value.items(&[]).len();
        if count > most {
            let why = format!("{count}: must have at most {most} items");
            self.report(|path| FieldError::new(path, "FieldValueTooMany", "Too many", why));
        }
    }

    /// Runs `check` on this field, and says whether it found nothing wrong.
    pub fn passes(self, check: impl FnOnce(Self)) -> bool {
        let count = || self.report.1.borrow().len();
        let before = count();
        check(self);
        count() == before
    }

    fn report(self, fault: impl FnOnce(&str) -> FieldError) {
        let Sink(object, faults) = self.report;
        if faults.borrow().len() == MAX_FAULTS {
            return;
        }
        let mut path = String::new();
        locate(object, self.anchor, &mut path);
        for step in self.beyond.into_iter().flatten() {
            // Writing to a string cannot fail.
            let _ = match step {
                Step::Name(name) => write!(path, ".{name}"),
                Step::Key(key) => write!(path, "[{}]", &key[..key.floor_char_boundary(MAX_QUOTED_BYTES)]),
            };
        }
        faults.borrow_mut().push(fault(path.trim_start_matches('.')));
    }
}

/// Puts the way from `from` down to `target` in front of `path`, if there is one.
fn locate(from: &Value, target: &Value, path: &mut String) -> bool {
    let step = match from {
        _ if std::ptr::eq(from, target) => return true,
        Value::Array(items) => items.iter().position(|item| locate(item, target, path)).map(|at| format!("[{at}]")),
        Value::Object(fields) => {
            fields.iter().find(|(_, value)| locate(value, target, path)).map(|(name, _)| format!(".{name}"))
        }
        _ => None,
    };
    step.map(|step| path.insert_str(0, &step)).is_some()
}

/// What a message quotes of a value. An object is left out: it may be large, and a pod template may hold a password.
fn quotable(value: &Value) -> Value {
    match value {
        Value::Null => "".into(),
        Value::String(text) if text.len() > MAX_QUOTED_BYTES => {
            format!("{}…", &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]).into()
        }
        Value::Array(_) => "[…]".into(),
        Value::Object(_) => "{…}".into(),
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fault_is_reported_at_its_path_even_if_the_field_is_absent() {
        let object = json!({"spec": {"ports": [{}, {"limits": {"cpu": "1"}}]}});
        let report = Report::new(&object);
        let port = report.root().get("spec").get("ports").items().last().unwrap();
        port.get("limits").key("cpu").invalid("");
        port.get("a").get("b").require();
        let paths: Vec<_> = report.take().into_iter().map(|fault| fault.field).collect();
        assert_eq!(paths, ["spec.ports[1].limits[cpu]", "spec.ports[1].a.b"]);
    }
}
