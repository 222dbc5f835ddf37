//! Finds out which object a user means, from the words that kubectl would take.

use super::console::Mistake;
use crate::api::resource::{Catalog, Resource};

/// From `KIND/NAME`, or `KIND NAME`.
pub fn kind_and_name<'a>(first: &'a str, second: Option<&'a str>) -> Result<(&'a str, &'a str), Mistake> {
    match (first.split_once('/'), second) {
        (Some((kind, name)), None) if !name.is_empty() => Ok((kind, name)),
        (None, Some(name)) if !name.is_empty() => Ok((first, name)),
        _ => Err(Mistake("name one object, as in `deployment/web`".into())),
    }
}

/// The kind that a plural, a singular or a short name stands for, in the version that the hub stores.
pub fn resolve<'a>(catalog: &'a Catalog, text: &str) -> Option<&'a Resource> {
    let text = text.to_lowercase();
    let (word, qualifier) = text.split_once('.').map_or((&*text, None), |(word, qualifier)| (word, Some(qualifier)));
    let found = catalog.all().iter().find(|one| {
        let mut names = [&one.plural, &one.singular].into_iter().chain(&one.short_names);
        (names.any(|name| name == word) || one.kind.eq_ignore_ascii_case(word))
            && qualifier.is_none_or(|group| group == one.group || group == format!("{}.{}", one.version, one.group))
    });
    catalog.stored(&found?.collection).map(|stored| &**stored)
}
