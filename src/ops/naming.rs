//! Finds out which object a user means, from the words that kubectl would take.

use anyhow::{Result, bail, ensure};
use flotilla_api::resource::{Catalog, Resource};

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

/// Each word for a type, with the name of an object or else `""`.
pub fn selections(words: &[String]) -> Result<Vec<(&str, &str)>> {
    let Some((types, names)) = words.split_first() else { bail!("name a type, such as pods") };
    let selections: Vec<_> = if words.iter().any(|word| word.contains('/')) {
        let pairs = words.iter().map(|word| word.split_once('/').filter(|(_, name)| !name.contains('/')));
        let Some(pairs) = pairs.collect() else { bail!("write each object as TYPE/NAME, or all as TYPE NAME...") };
        pairs
    } else if names.is_empty() {
        return Ok(types.split(',').map(|word| (word, "")).collect());
    } else {
        types.split(',').flat_map(|word| names.iter().map(move |name| (word, name.as_str()))).collect()
    };
    for (_, name) in &selections {
        ensure!(!["", ".", ".."].contains(name), "{name:?} is not the name of an object");
    }
    Ok(selections)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_named_in_either_of_kubectls_forms() {
        let cases = [
            ("po,svc", Some("po: svc:")),
            ("po a b", Some("po:a po:b")),
            ("po/a svc/b", Some("po:a svc:b")),
            ("po svc/b", None),
            ("po/", None),
            ("po/a/log", None),
            ("po ..", None),
        ];
        for (line, expected) in cases {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            let show = |all: Vec<(&str, &str)>| Vec::from_iter(all.iter().map(|(a, b)| format!("{a}:{b}"))).join(" ");
            assert_eq!(selections(&words).ok().map(show).as_deref(), expected, "{line}");
        }
    }
}
