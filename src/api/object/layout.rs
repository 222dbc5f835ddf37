//! Where the parts of an object sit in its JSON, so that one can be read, compared or replaced without the rest.

use std::fmt;
use std::ops::Range;

use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Some bytes of the JSON. A member that is missing has an empty span, at its place among sorted keys.
#[derive(Clone, Copy, Default)]
pub struct Span {
    start: u32,
    end: u32,
}

/// Stored keys are sorted, so `status` follows `metadata`.
///
/// Each span but `annotations` holds a whole member, with the comma that parts it from `metadata` or the stamp.
#[derive(Default)]
pub struct Layout {
    /// The `resourceVersion`, which comes first in `metadata`.
    pub stamp: Span,
    /// The value alone.
    pub annotations: Span,
    pub managed_fields: Span,
    pub status: Span,
}

impl Span {
    pub fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn moved(self, by: usize) -> Self {
        Self::new(self.start as usize + by..self.end as usize + by)
    }
}

impl Layout {
    /// Checks the syntax of stored JSON, whose stamp is still empty, and also returns its `metadata`.
    pub fn of(stored: &str) -> serde_json::Result<(Self, &str)> {
        let offset = |part: &str| part.as_ptr().addr() - stored.as_ptr().addr();
        let end = |part: &str| offset(part) + part.len();
        let (mut layout, mut metadata, mut last) = (Self::default(), "", 0);
        each_member(stored, |key, value| {
            match key {
                r#""metadata""# => (metadata, layout.status) = (value, Span::new(end(value)..end(value))),
                _ if metadata.is_empty() => {}
                r#""status""# => layout.status = Span::new(last..end(value)),
                _ if key < r#""status""# && layout.status.range().is_empty() => {
                    layout.status = Span::new(end(value)..end(value));
                }
                _ => {}
            }
            last = end(value);
        })?;
        if !metadata.starts_with('{') {
            return Err(Error::custom("metadata is missing, or not a map"));
        }
        last = offset(metadata) + 1;
        layout.stamp = Span::new(last..last);
        layout.managed_fields = layout.stamp;
        each_member(metadata, |key, value| {
            match key {
                r#""annotations""# => layout.annotations = Span::new(offset(value)..end(value)),
                r#""managedFields""# => layout.managed_fields = Span::new(last..end(value)),
                _ => {}
            }
            last = end(value);
        })?;
        Ok((layout, metadata))
    }

    /// The same, once a stamp of this length has been put in.
    pub fn stamped(self, length: usize) -> Self {
        Self {
            stamp: Span::new(self.stamp.range().start..self.stamp.range().start + length),
            annotations: self.annotations.moved(length),
            managed_fields: self.managed_fields.moved(length),
            status: self.status.moved(length),
        }
    }

    /// All of `json` but its version, its field managers and its status.
    pub fn content<'a>(&self, json: &'a [u8]) -> [&'a [u8]; 4] {
        let [stamp, managers, status] = [self.stamp, self.managed_fields, self.status].map(Span::range);
        [&json[..stamp.start], &json[stamp.end..managers.start], &json[managers.end..status.start], &json[status.end..]]
    }
}

/// Whether two runs of pieces spell the same bytes.
pub fn spell_the_same(ours: [&[u8]; 4], theirs: [&[u8]; 4]) -> bool {
    let [mut ours, mut theirs] = [ours, theirs].map(|pieces| pieces.into_iter().filter(|piece| !piece.is_empty()));
    let (mut left, mut right) = (ours.next(), theirs.next());
    while let (Some(a), Some(b)) = (left, right) {
        let shared = a.len().min(b.len());
        if a[..shared] != b[..shared] {
            return false;
        }
        left = Some(&a[shared..]).filter(|rest| !rest.is_empty()).or_else(|| ours.next());
        right = Some(&b[shared..]).filter(|rest| !rest.is_empty()).or_else(|| theirs.next());
    }
    left == right
}

/// Gives each key, in its quotes, and each value of a map, as slices of `json`.
fn each_member<'a>(json: &'a str, visit: impl FnMut(&'a str, &'a str)) -> serde_json::Result<()> {
    struct Members<F>(F);

    impl<'de, F: FnMut(&'de str, &'de str)> Visitor<'de> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                self.0(key.get(), value.get());
            }
            Ok(())
        }
    }

    let mut reader = serde_json::Deserializer::from_str(json);
    reader.deserialize_map(Members(visit))?;
    reader.end()
}
