//! Changes one part of an image reference, `[registry/]repository[:tag][@digest]`.

use flotilla_api::karmada::overrides::{ImageOverrider, Operator};

pub fn revise(image: &str, overrider: &ImageOverrider) -> Result<String, String> {
    let (name, mut digest) = image.split_once('@').unwrap_or((image, ""));
    let (name, mut tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, ""));
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (mut registry, mut repository) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("", name));
    let starts_well = image.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[');
    if !starts_well || repository.is_empty() || image.contains(char::is_whitespace) {
        return Err(format!("{image:?} is not an image reference"));
    }
    let revised = |part: &str| match overrider.operator {
        Operator::Add => format!("{part}{}", overrider.value),
        Operator::Replace => overrider.value.clone(),
        Operator::Remove => String::new(),
    };
    let new;
    match overrider.component.as_str() {
        "Registry" => {
            new = revised(registry);
            registry = &new;
        }
        "Repository" => {
            new = revised(repository);
            repository = &new;
        }
        // There is no tag to add to, and a digest with a suffix is no digest.
        _ if overrider.operator == Operator::Add && tag.is_empty() && !digest.is_empty() => {}
        _ => {
            new = revised(tag);
            match new.as_str() {
                "" if overrider.operator == Operator::Remove && tag.is_empty() => digest = "",
                "" if overrider.operator == Operator::Remove => tag = "",
                same if same == tag && !tag.is_empty() => {}
                // The digest would go on pinning the old image.
                new if is_tag(new) => (tag, digest) = (new, ""),
                new if is_digest(new) => (tag, digest) = ("", new),
                // Nor has `nginx` a tag for `-debug` to go on.
                _ if overrider.operator == Operator::Add && tag.is_empty() => {}
                new => return Err(format!("{new:?} is neither a tag nor a digest")),
            }
        }
    }
    let before = |separator, part: &str| if part.is_empty() { String::new() } else { format!("{separator}{part}") };
    let slash = if registry.is_empty() { "" } else { "/" };
    Ok(format!("{registry}{slash}{repository}{}{}", before(':', tag), before('@', digest)))
}

fn is_tag(text: &str) -> bool {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    text.len() <= 128 && text.starts_with(plain) && text.chars().all(|letter| plain(letter) || ".-".contains(letter))
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hash)| {
        is_tag(algorithm) && hash.len() >= 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use Operator::*;

    use super::*;

    #[test]
    fn one_part_changes_and_a_tag_or_a_digest_stays() {
        for (image, component, operator, value, expected) in [
            ("nginx:1", "Registry", Replace, "m.io", Some("m.io/nginx:1")),
            ("library/nginx", "Registry", Replace, "m.io", Some("m.io/library/nginx")),
            ("localhost/app", "Registry", Remove, "", Some("app")),
            ("r.io:5000/a/b", "Repository", Add, "-arm", Some("r.io:5000/a/b-arm")),
            ("r.io:5000/a", "Tag", Replace, "v2", Some("r.io:5000/a:v2")),
            ("a:v1", "Tag", Add, "-debug", Some("a:v1-debug")),
            ("a", "Tag", Add, "-debug", Some("a")),
            ("a@D", "Tag", Add, "-debug", Some("a@D")),
            ("a:v1", "Tag", Replace, "D", Some("a@D")),
            ("a@D", "Registry", Replace, "m.io", Some("m.io/a@D")),
            ("a:v1@D", "Registry", Replace, "m.io", Some("m.io/a:v1@D")),
            ("a:v1@D", "Repository", Add, "-fips", Some("a-fips:v1@D")),
            ("a:v1@D", "Tag", Replace, "v1", Some("a:v1@D")),
            ("a:v1@D", "Tag", Replace, "v2", Some("a:v2")),
            ("a:v1@D", "Tag", Remove, "", Some("a@D")),
            ("a@D", "Tag", Remove, "", Some("a")),
            ("a:v1", "Tag", Replace, "not a tag", None),
            ("", "Registry", Replace, "m.io", None),
        ] {
            let full = |text: &str| text.replace('D', &format!("sha256:{}", "ab".repeat(32)));
            let overrider =
                ImageOverrider { component: component.into(), operator, value: full(value), predicate: None };
            assert_eq!(revise(&full(image), &overrider).ok(), expected.map(full), "{image} {component} {value}");
        }
    }
}
