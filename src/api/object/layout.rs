//! Takes an object's JSON apart, so that one part can be read, compared, shared or replaced without the others.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{CompactLabels, Meta};
use crate::shared::{Pool, Shared};

/// The JSON of a spec, a status or a list of field managers. Equal ones are kept once.
#[derive(Clone, PartialEq)]
pub struct Part(Shared<Box<str>>);

/// Stored keys are sorted, so `spec` follows `metadata`, and `status` follows both.
#[derive(Clone)]
pub struct Layout {
    /// All but the parts below.
    pub frame: Arc<str>,
    /// The whole member, with the comma before it.
    pub managers: Option<Part>,
    /// The value alone. Its key stays in the frame.
    pub spec: Option<Part>,
    /// The value alone. The frame is the same with it and without.
    pub status: Option<Part>,
    /// Where in the frame go the `resourceVersion`, which comes first in `metadata`, and then those three.
    gaps: [u32; 4],
    annotations: Range<u32>,
}

/// What to put in the gaps. A spec that is left out still needs a value.
#[derive(Clone, Copy)]
pub struct Filling<'a> {
    pub stamp: &'a str,
    pub managers: &'a str,
    pub spec: &'a str,
    pub status: &'a str,
}

impl Part {
    pub fn new(json: &str) -> Self {
        static POOL: Pool<Box<str>> = Pool::new();
        Self(POOL.share(json, |held, json| **held == **json, Box::from))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Layout {
    /// Checks the syntax of stored JSON, which has no `resourceVersion`.
    pub fn of(stored: &str) -> serde_json::Result<(Self, Meta)> {
        let place = |part: &str| {
            let start = part.as_ptr().addr() - stored.as_ptr().addr();
            start..start + part.len()
        };
        let (mut metadata, mut spec, mut status) = ("", None, None);
        // With the end of the member before it.
        let (mut before_status, mut last) = (0, 0);
        each_member(stored, |key, value| {
            match key {
                r#""metadata""# if metadata.is_empty() => (metadata, before_status) = (value, place(value).end),
                _ if metadata.is_empty() || status.is_some() => {}
                r#""status""# => (status, before_status) = (Some(value), last),
                _ if key < r#""status""# => {
                    before_status = place(value).end;
                    spec = (key == r#""spec""#).then_some(value).or(spec);
                }
                _ => {}
            }
            last = place(value).end;
            Ok(())
        })?;
        if !metadata.starts_with('{') {
            return Err(Error::custom("metadata is missing, or not a map"));
        }
        let stamp = place(metadata).start + 1;
        let (mut meta, mut managers) = (Meta::default(), stamp..stamp);
        let (mut annotations, mut labels) = (stamp..stamp, None);
        last = stamp;
        each_member(metadata, |key, value| {
            match key {
                r#""annotations""# => annotations = place(value),
                r#""labels""# => labels = Some(place(value)),
                r#""managedFields""# if last > stamp => managers = last..place(value).end,
                _ => meta.read(key, value)?,
            }
            last = place(value).end;
            Ok(())
        })?;

        let spec = spec.map_or(before_status..before_status, place);
        let status_end = status.map_or(before_status, |status| place(status).end);
        let kept = [0..managers.start, managers.end..spec.start, spec.end..before_status, status_end..stored.len()];
        let frame = Arc::from(kept.map(|range| &stored[range]).concat());
        let moved = |at: usize| if at > managers.start { at - managers.len() } else { at };
        if let Some(labels) = labels {
            meta.labels = CompactLabels::within(&frame, moved(labels.start)..moved(labels.end))?;
        }
        let part = |range: Range<usize>| (!range.is_empty()).then(|| Part::new(&stored[range]));
        let layout = Self {
            frame,
            gaps: [stamp, managers.start, moved(spec.start), moved(before_status) - spec.len()].map(|at| at as u32),
            annotations: moved(annotations.start) as u32..moved(annotations.end) as u32,
            managers: part(managers),
            spec: part(spec),
            status: status.map(Part::new),
        };
        Ok((layout, meta))
    }

    /// Each gap with its own part, and no stamp.
    pub fn filling(&self) -> Filling<'_> {
        let [managers, spec, status] =
            [&self.managers, &self.spec, &self.status].map(|part| part.as_ref().map_or("", Part::as_str));
        Filling { stamp: "", managers, spec, status }
    }

    /// The JSON, in order.
    pub fn pieces<'a>(&'a self, filling: Filling<'a>) -> [&'a str; 10] {
        let (frame, [stamp, managers, spec, status]) = (&*self.frame, self.gaps.map(|at| at as usize));
        [
            &frame[..stamp],
            filling.stamp,
            &frame[stamp..managers],
            filling.managers,
            &frame[managers..spec],
            filling.spec,
            &frame[spec..status],
            if filling.status.is_empty() { "" } else { r#","status":"# },
            filling.status,
            &frame[status..],
        ]
    }

    /// What comes before the stamp, and what comes after it.
    pub fn around_stamp(&self) -> (&str, &str) {
        self.frame.split_at(self.gaps[0] as usize)
    }

    /// Their JSON, or nothing.
    pub fn annotations(&self) -> &str {
        &self.frame[self.annotations.start as usize..self.annotations.end as usize]
    }
}

/// Gives each key, in its quotes, and each value of a map, as slices of `json`.
fn each_member<'a>(
    json: &'a str,
    visit: impl FnMut(&'a str, &'a str) -> serde_json::Result<()>,
) -> serde_json::Result<()> {
    struct Members<F>(F);

    impl<'de, F: FnMut(&'de str, &'de str) -> serde_json::Result<()>> Visitor<'de> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                self.0(key.get(), value.get()).map_err(Error::custom)?;
            }
            Ok(())
        }
    }

    let mut reader = serde_json::Deserializer::from_str(json);
    reader.deserialize_map(Members(visit))?;
    reader.end()
}
