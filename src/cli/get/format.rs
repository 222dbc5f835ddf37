//! The values of `get -o` and `--sort-by`, as kubectl takes them.

use std::cmp::Ordering;

use flotilla_api::json_path::{self, JpQuery, as_text};
use serde_json::Value;

const MAX_RANGES: usize = 8;

#[derive(Clone, PartialEq)]
pub enum Output {
    Json,
    Yaml,
    Wide,
    Name,
    JsonPath(Vec<Piece>),
    /// Each with its header.
    Columns(Vec<(String, JpQuery)>),
}

#[derive(Clone, PartialEq)]
pub enum Piece {
    Text(String),
    Path(JpQuery),
    Range(JpQuery, Vec<Piece>),
}

pub fn output(text: &str) -> Result<Output, String> {
    Ok(match text.split_once('=').unwrap_or((text, "")) {
        ("json", "") => Output::Json,
        ("yaml", "") => Output::Yaml,
        ("wide", "") => Output::Wide,
        ("name", "") => Output::Name,
        ("jsonpath", template) if !template.is_empty() => Output::JsonPath(pieces(&mut { template }, 0)?),
        ("custom-columns", columns) => {
            let column = |text: &str| {
                let (header, field) = text.split_once(':').ok_or("write each column as HEADER:.path")?;
                Ok((header.into(), path(field)?))
            };
            Output::Columns(columns.split(',').map(column).collect::<Result<_, String>>()?)
        }
        _ => return Err("expected json, yaml, wide, name, jsonpath=TEMPLATE or custom-columns=HEADER:.path,...".into()),
    })
}

/// With braces or without, and with a first dot or without.
pub fn path(text: &str) -> Result<JpQuery, String> {
    let bare = text.trim().trim_start_matches('{').trim_end_matches('}').trim_start_matches(['$', '@']);
    let dot = if bare.is_empty() || bare.starts_with(['.', '[']) { "" } else { "." };
    json_path::parse(&format!("{dot}{bare}")).ok_or_else(|| format!("{text} is not a JSONPath"))
}

/// Reads up to the `{end}` of the range that it is in, or else all.
fn pieces(rest: &mut &str, depth: usize) -> Result<Vec<Piece>, String> {
    let mut all = Vec::new();
    while let Some((text, after)) = rest.split_once('{') {
        all.push(Piece::Text(text.into()));
        let inner;
        (inner, *rest) = after.split_once('}').ok_or("a { has no }")?;
        all.push(match inner.trim() {
            "end" if depth > 0 => return Ok(all),
            "end" => return Err("an {end} has no range".into()),
            quoted if quoted.starts_with('"') => {
                Piece::Text(serde_json::from_str(quoted).map_err(|why| why.to_string())?)
            }
            action => match action.strip_prefix("range ") {
                Some(_) if depth == MAX_RANGES => return Err(format!("at most {MAX_RANGES} ranges may be nested")),
                Some(over) => Piece::Range(path(over)?, pieces(rest, depth + 1)?),
                None => Piece::Path(path(action)?),
            },
        });
    }
    all.push(Piece::Text(std::mem::take(rest).into()));
    if depth > 0 { Err("a range has no {end}".into()) } else { Ok(all) }
}

pub fn fill(pieces: &[Piece], object: &Value) -> String {
    let filled = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Path(path) => found(path, object).join(" "),
        Piece::Range(path, body) => json_path::all(path, object).into_iter().map(|item| fill(body, item)).collect(),
    });
    filled.collect()
}

pub fn found(path: &JpQuery, object: &Value) -> Vec<String> {
    json_path::all(path, object).into_iter().map(as_text).collect()
}

/// Numbers by their value, and the rest as text. What lacks the field comes first.
pub fn order(path: &JpQuery, objects: [&Value; 2]) -> Ordering {
    let [one, other] = objects.map(|object| json_path::first(path, object));
    let [a, b] = [one, other].map(|value| value.and_then(Value::as_f64).unwrap_or(f64::MIN));
    a.total_cmp(&b).then_with(|| one.map(as_text).cmp(&other.map(as_text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_filled_as_kubectl_fills_it() {
        let list = serde_json::json!({"items": [{"name": "a", "ports": [1, 2]}, {"name": "b"}]});
        for (template, expected) in [
            ("{.items[*].name}", Ok("a b")),
            (r#"{range .items[*]}{.name}:{range .ports[*]}<{@}>{end}{"\n"}{end}."#, Ok("a:<1><2>\nb:\n.")),
            (r#"{.items[?(@.name=="a")].ports}{.gone}"#, Ok("[1,2]")),
            ("{range .items[*]}", Err("a range has no {end}")),
            ("{.items", Err("a { has no }")),
        ] {
            let filled = pieces(&mut { template }, 0).map(|pieces| fill(&pieces, &list));
            assert_eq!(filled.as_deref().map_err(String::as_str), expected, "{template}");
        }
    }
}
