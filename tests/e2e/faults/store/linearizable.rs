//! Two checkers of replies. One searches, object by object, for an order that explains every answer, and trusts no
//! revision. The other holds revisions to that of real time, across objects.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::history::{Answer, Content, History, Operation, Request};

/// A point in the search.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Point {
    state: Option<Content>,
    /// How many operations have begun.
    begun: usize,
    /// Those of them that have not taken effect.
    open: Vec<usize>,
}

pub fn check_answers(history: &History) -> Result<(), String> {
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    history.operations.iter().for_each(|operation| objects.entry(&operation.name).or_default().push(operation));
    objects.into_values().try_for_each(|mut operations| {
        operations.sort_by_key(|operation| operation.began);
        search(&operations)
    })
}

/// The model: one object that does one thing at a time.
fn step(state: Option<Content>, request: Request) -> (Option<Content>, Answer) {
    let stored = |base, patch| (Some(Content { base, patch }), Answer::Object(Content { base, patch }));
    match (request, state) {
        (Request::Create(number), None) => stored(number, 0),
        (_, None) => (None, Answer::Missing),
        (Request::Get, Some(held)) => (state, Answer::Object(held)),
        (Request::Patch(number), Some(held)) => stored(held.base, number),
        (Request::Update(number, over), Some(held)) if over.content == held => stored(number, 0),
        (Request::Delete(over), Some(held)) if over.is_none_or(|over| over.content == held) => (None, Answer::Deleted),
        _ => (state, Answer::Conflict),
    }
}

/// Depth first, as Wing and Gong do, with Lowe's memory of the points that were visited.
fn search(operations: &[&Operation]) -> Result<(), String> {
    let (mut stack, mut visited, mut furthest) = (vec![Point::default()], HashSet::new(), Point::default());
    while let Some(mut point) = stack.pop() {
        let first_end = |open: &[usize]| {
            open.iter().map(|index| operations[*index]).filter(|it| it.answer.is_some()).map(|it| it.ended).min()
        };
        while operations.get(point.begun).is_some_and(|next| first_end(&point.open).is_none_or(|end| next.began <= end))
        {
            point.open.push(point.begun);
            point.begun += 1;
        }
        if first_end(&point.open).is_none() {
            return Ok(());
        }
        if !visited.insert(point.clone()) {
            continue;
        }
        let mut moves = Vec::new();
        for (at, operation) in point.open.iter().map(|index| operations[*index]).enumerate() {
            let (state, answer) = step(point.state, operation.request);
            if operation.answer == Some(answer) && state == point.state {
                // What changes nothing is never better left for later.
                moves = vec![(true, at, state)];
                break;
            } else if operation.answer.map_or(state != point.state, |given| given == answer) {
                moves.push((operation.answer.is_some(), at, state));
            }
        }
        // Writes of unknown outcome are tried last.
        moves.sort_by_key(|(is_known, ..)| *is_known);
        for (_, at, state) in moves {
            let mut next = Point { state, ..point.clone() };
            next.open.remove(at);
            stack.push(next);
        }
        if point.begun >= furthest.begun {
            furthest = point;
        }
    }
    let open = Vec::from_iter(furthest.open.iter().map(|index| operations[*index]));
    Err(format!("no order explains the answers. The search got to {:?}, with these open: {open:#?}", furthest.state))
}

pub fn check_revisions(history: &History) -> Result<(), String> {
    let (mut by_revision, mut by_content) = (HashMap::new(), HashMap::new());
    let mut revisions = HashMap::<_, std::collections::BTreeSet<_>>::new();
    for (name, version) in history.versions() {
        if *by_revision.entry(version.revision).or_insert(version.content) != version.content
            || *by_content.entry(version.content).or_insert(version.revision) != version.revision
        {
            return Err(format!("revisions and writes are not one to one: {name} is at {version:?}"));
        }
        revisions.entry(name).or_default().insert(version.revision);
    }
    for listing in &history.listings {
        for (name, version) in &listing.items {
            if revisions[name.as_str()].range(..=listing.revision).next_back() != Some(&version.revision) {
                return Err(format!("a list is no snapshot of its revision, for {name}: {listing:?}"));
            }
        }
    }

    // A write must be above, and a list no lower than, whatever was answered before it began.
    let answered = history.operations.iter().map(|it| (it.ended, it.revision));
    let mut answered = Vec::from_iter(answered.chain(history.listings.iter().map(|it| (it.ended, it.revision))));
    answered.sort();
    for index in 1..answered.len() {
        answered[index].1 = answered[index].1.max(answered[index - 1].1);
    }
    let writes = history.operations.iter().filter(|it| it.is_write() && it.version().is_some());
    let floors = writes.map(|it| (it.began, it.revision.saturating_sub(1)));
    for (began, floor) in floors.chain(history.listings.iter().map(|it| (it.began, it.revision))) {
        if let Some((_, seen)) = answered[..answered.partition_point(|(ended, _)| *ended < began)].last()
            && *seen > floor
        {
            return Err(format!("a request found the store at {floor}, after a reply had shown {seen}"));
        }
    }
    Ok(())
}
