//! The checker of watches. Played over its list, a watch must pass through every version and every list that any
//! client saw, in order and once, and through nothing that nobody wrote.

use std::collections::{BTreeMap, HashSet};

use super::history::{Answer, Event, History, Listing, Request, Stream, Version};

pub fn check_watches(history: &History) -> Result<(), String> {
    let possible = history.operations.iter().filter(|it| matches!(it.answer, None | Some(Answer::Object(_))));
    let written = HashSet::from_iter(possible.filter_map(|operation| match operation.request {
        Request::Create(number) | Request::Update(number, _) | Request::Patch(number) => Some(number),
        Request::Get | Request::Delete(_) => None,
    }));
    let watched = history.streams.iter().flat_map(changes);
    let all = BTreeMap::from_iter(history.versions().chain(watched).map(|change| (change.1.revision, change)));
    let mut listings = Vec::from_iter(&history.listings);
    listings.sort_by_key(|listing| listing.revision);

    for stream in &history.streams {
        let end = in_order(stream)?;
        let own = BTreeMap::from_iter(changes(stream).map(|change| (change.1.revision, change)));
        let mut due = all.range(stream.start.revision..=end).filter(|(at, _)| **at > stream.start.revision);
        if let Some((_, missed)) = due.find(|(at, change)| own.get(*at) != Some(*change)) {
            return Err(format!("a watch has a gap: it lacks {missed:?}"));
        }
        let span = stream.start.revision..=end;
        replay(stream, &written, listings.iter().copied().filter(|listing| span.contains(&listing.revision)))?;
    }
    Ok(())
}

fn changes(stream: &Stream) -> impl Iterator<Item = (&str, Version)> {
    stream.events.iter().filter_map(|event| match event {
        Event::Change { name, version, .. } => Some((name.as_str(), *version)),
        Event::Bookmark(_) => None,
    })
}

/// Returns the revision that the watch has reached.
fn in_order(stream: &Stream) -> Result<u64, String> {
    stream.events.iter().try_fold(stream.start.revision, |at, event| match event {
        Event::Change { version, .. } if version.revision > at => Ok(version.revision),
        Event::Bookmark(revision) if *revision >= at => Ok(*revision),
        _ => Err(format!("a watch repeats or goes back: {event:?} came after {at}")),
    })
}

fn replay<'a>(
    stream: &Stream,
    written: &HashSet<u64>,
    listings: impl Iterator<Item = &'a Listing>,
) -> Result<(), String> {
    let (mut state, mut listings) = (stream.start.items.clone(), listings.peekable());
    let mut compare = |state: &BTreeMap<String, Version>, before: u64| {
        let differing =
            std::iter::from_fn(|| listings.next_if(|it| it.revision < before)).find(|it| it.items != *state);
        differing.map_or(Ok(()), |listing| Err(format!("a watch has a gap: it led to {state:?}, and not {listing:?}")))
    };
    for event in &stream.events {
        let Event::Change { kind, name, version } = event else { continue };
        compare(&state, version.revision)?;
        let old = if kind == "DELETED" { state.remove(name) } else { state.insert(name.clone(), *version) };
        let follows = match kind.as_str() {
            "ADDED" => old.is_none(),
            "MODIFIED" => old.is_some(),
            _ => old.is_some_and(|old| old.content == version.content),
        };
        if !follows {
            return Err(format!("a watch has a gap: {event:?} cannot follow {old:?}"));
        }
        if ![version.content.base, version.content.patch].iter().all(|it| *it == 0 || written.contains(it)) {
            return Err(format!("a watch shows a write that was refused, or never made: {event:?}"));
        }
    }
    compare(&state, u64::MAX)
}
