//! Puts the parser's errors in the words of someone who writes the file: the line, the key, the cause and the fix.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, Location, Spanned, UserMessageFormatter};

pub(super) fn describe(error: &Error, text: &str) -> String {
    if let Some(stray) = stray_character(text) {
        return stray;
    }
    let error = error.without_snippet();
    let unchanged = || error.render_with_formatter(&UserMessageFormatter);
    let (Some(place), Ok(documents)) = (error.location(), serde_saphyr::from_str_multiple::<Outline, Vec<_>>(text))
    else {
        return unchanged();
    };
    let cause = match error.original_error() {
        Error::Message { msg, .. } => msg.clone(),
        Error::InvalidScalar { ty: "u8", .. } => whole_number(u8::MAX.into()),
        Error::InvalidScalar { ty: "u16", .. } => whole_number(u16::MAX.into()),
        Error::InvalidScalar { ty: "u32", .. } => whole_number(u32::MAX),
        Error::InvalidScalar { ty: "boolean", .. } => "it must be true or false".into(),
        Error::SerdeInvalidValue { expected, .. } if expected.contains("nonzero") => "it must be at least 1".into(),
        Error::NullIntoString { .. } => "it has no value: give it one, or remove it".into(),
        Error::Unexpected { expected: "sequence start", .. } => "it must be a list: start each item with `- `".into(),
        Error::Unexpected { expected: "mapping start", .. } => "it must hold keys, each as `key: value`".into(),
        Error::Unexpected { .. } | Error::ExternallyTaggedEnumExpectedScalarOrMapping { .. } => {
            "it takes one plain value, not a list or keys".into()
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("{variant:?} is unknown: choose among {}", expected.join(", "))
        }
        Error::SerdeUnknownField { expected, .. } => {
            format!("there is no such key: choose among {}", expected.join(", "))
        }
        Error::SerdeMissingField { field, .. } => format!("it lacks the key {field}: add it"),
        _ => return unchanged(),
    };
    let mut steps =
        documents.iter().map(|document| document.path_to(&place)).rfind(|steps| !steps.is_empty()).unwrap_or_default();
    // These are about a mapping as a whole, and come with the place of one of its keys.
    let is_about_keys = matches!(error.original_error(), Error::SerdeMissingField { .. } | Error::Unexpected { .. });
    steps.pop_if(|step| is_about_keys && step.name.starts_with('.') && position(&step.start) == position(&place));
    let key = String::from_iter(steps.iter().map(|step| &*step.name));
    format!("line {}: {}: {cause}", place.line(), key.strip_prefix('.').unwrap_or("the file"))
}

fn whole_number(most: u32) -> String {
    format!("it must be a whole number up to {most}, with no sign, unit or quotes")
}

/// These look like spaces, and the parser would blame another line or another cause.
fn stray_character(text: &str) -> Option<String> {
    (1..).zip(text.lines()).find_map(|(number, line)| {
        let code = line.split('#').next().unwrap_or_default().trim_end_matches([' ', '\t']);
        let fix = match () {
            () if code.trim_start_matches(' ').starts_with('\t') => "indent with spaces, not tabs",
            () if code.contains('\u{a0}') => "replace the no-break space with a plain one",
            () => return None,
        };
        Some(format!("line {number}: {fix}"))
    })
}

/// The keys and items of a YAML value, in the order of the file.
#[derive(Default)]
struct Outline(Vec<Step>);

struct Step {
    /// `.key` or `[index]`.
    name: String,
    start: Location,
    below: Outline,
}

impl Outline {
    fn path_to(&self, place: &Location) -> Vec<&Step> {
        let last = |outline: &'_ Self| outline.0.iter().rposition(|step| position(&step.start) <= position(place));
        let (mut path, mut outline) = (Vec::new(), self);
        while let Some(index) = last(outline) {
            path.push(&outline.0[index]);
            outline = &outline.0[index].below;
        }
        path
    }
}

fn position(place: &Location) -> (u64, u64) {
    (place.line(), place.column())
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! nothing_below {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    nothing_below!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push(Step { name: format!("[{}]", self.0.len()), start: item.referenced, below: item.value });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, below)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.push(Step { name: format!(".{}", key.value), start: key.referenced, below });
        }
        Ok(self)
    }
}
