//! kubectl's kind of JSONPath, alone as in `.a.b[0]`, or in a template as in `job-{ .id }`.

pub use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

/// The parser's time doubles with each level of brackets.
const MAX_BRACKETS: usize = 8;
const MAX_LENGTH: usize = 1024;

/// Text with paths in braces.
pub struct Template<'a> {
    /// Each path, with the text before it.
    parts: Vec<(&'a str, JpQuery)>,
    tail: &'a str,
}

impl<'a> Template<'a> {
    /// None if it has no path, or one that cannot be followed.
    pub fn parse(mut tail: &'a str) -> Option<Self> {
        let mut parts = Vec::new();
        while let Some((text, rest)) = tail.split_once('{') {
            let path;
            (path, tail) = rest.split_once('}')?;
            let path = Some(path.trim().trim_start_matches('$')).filter(|path| path.starts_with(['.', '[']))?;
            parts.push((text, parse(path)?));
        }
        (!parts.is_empty()).then_some(Self { parts, tail })
    }

    /// None if a path finds nothing.
    pub fn fill(&self, object: &Value) -> Option<String> {
        let mut filled = String::new();
        for (text, query) in &self.parts {
            filled = filled + text + &as_text(first(query, object).filter(|found| !found.is_null())?);
        }
        Some(filled + self.tail)
    }
}

pub fn all<'a>(query: &JpQuery, object: &'a Value) -> Vec<&'a Value> {
    js_path_process(query, object).unwrap_or_default().into_iter().map(|found| found.val()).collect()
}

pub fn first<'a>(query: &JpQuery, object: &'a Value) -> Option<&'a Value> {
    js_path_process(query, object).ok()?.into_iter().next().map(|found| found.val())
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Kubernetes takes any path that starts with a dot, and shows nothing for one that it cannot follow.
pub fn parse(path: &str) -> Option<JpQuery> {
    let mut depths = path.chars().scan(0usize, |depth, c| {
        *depth = depth.saturating_add_signed(isize::from("[(".contains(c)) - isize::from("])".contains(c)));
        Some(*depth)
    });
    (path.len() <= MAX_LENGTH && depths.all(|depth| depth <= MAX_BRACKETS))
        .then(|| parse_json_path(&standard(path)).ok())?
}

/// RFC 9535 wants brackets around a name with a `-`, a `/` or a dot, where kubectl takes it bare, or escapes the dot.
fn standard(path: &str) -> String {
    let (mut out, mut rest) = (String::from("$"), path);
    while let Some(after_dot) = rest.strip_prefix('.').filter(|after| !after.starts_with('.')) {
        let ends = |(at, c): &(usize, char)| matches!(c, '.' | '[') && !after_dot[..*at].ends_with('\\');
        let (name, tail) =
            after_dot.split_at(after_dot.char_indices().find(ends).map_or(after_dot.len(), |(at, _)| at));
        out += &match name {
            "" => String::new(),
            "*" => "[*]".to_owned(),
            _ => format!("['{}']", name.replace('\\', "")),
        };
        rest = tail;
        while rest.starts_with('[') {
            let index;
            (index, rest) = rest.split_at(rest.find("].").map_or(rest.len(), |end| end + 1));
            out += &index.replace("\\.", ".");
        }
    }
    out + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_filled_wholly_or_not_at_all() {
        let status = serde_json::json!({"job": {"id": "x", "runs": [7]}, "none": null});
        for (template, filled) in [
            ("{ .job.id }", Some("x")),
            ("a-{$.job.id}-{.job.runs[0]}z", Some("a-x-7z")),
            ("{.job.id}{.gone}", None),
            ("{.none}", None),
            (".job.id", None),
            ("{.job.id", None),
            ("{range .job}", None),
        ] {
            assert_eq!(Template::parse(template).and_then(|one| one.fill(&status)).as_deref(), filled, "{template}");
        }
    }
}
