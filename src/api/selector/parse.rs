//! The text forms of selectors, as `labelSelector` and `fieldSelector` carry them.

use std::str::FromStr;

use super::{LabelSelector, Requirement, is_label_key, is_label_value};

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rest, mut selector) = (Cursor(text), Self::default());
        while !rest.at_end() {
            if !selector.match_expressions.is_empty() && !rest.eat(",") {
                return Err(rest.expected("','"));
            }
            selector.match_expressions.push(requirement(&mut rest)?);
        }
        Ok(selector)
    }
}

fn requirement(rest: &mut Cursor) -> Result<Requirement, String> {
    let negated = rest.eat("!");
    let key = rest.word();
    if !is_label_key(key) {
        return Err(format!("{key:?} is not a valid label key"));
    }
    let signs = [("==", "In"), ("=", "In"), ("!=", "NotIn"), (">", "Gt"), ("<", "Lt")];
    let (operator, values) = if negated {
        ("DoesNotExist", Vec::new())
    } else if rest.at_end() || rest.0.starts_with(',') {
        ("Exists", Vec::new())
    } else if let Some((_, operator)) = signs.into_iter().find(|(sign, _)| rest.eat(sign)) {
        (operator, vec![rest.word()])
    } else {
        match rest.word() {
            "in" => ("In", set(rest)?),
            "notin" => ("NotIn", set(rest)?),
            _ => return Err(format!("expected =, ==, !=, >, <, in or notin after {key:?}")),
        }
    };
    for value in &values {
        if !is_label_value(value) {
            return Err(format!("{value:?} is not a valid label value"));
        }
        if matches!(operator, "Gt" | "Lt") && value.parse::<i64>().is_err() {
            return Err(format!("> and < need an integer, not {value:?}"));
        }
    }
    Ok(Requirement { key: key.into(), operator: operator.into(), values: values.into_iter().map(Into::into).collect() })
}

fn set<'a>(rest: &mut Cursor<'a>) -> Result<Vec<&'a str>, String> {
    if !rest.eat("(") {
        return Err(rest.expected("'('"));
    }
    let mut values = vec![rest.word()];
    while rest.eat(",") {
        values.push(rest.word());
    }
    if rest.eat(")") { Ok(values) } else { Err(rest.expected("',' or ')'")) }
}

/// The text that is still to be read. White space between tokens is skipped.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn at_end(&mut self) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.is_empty()
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_ascii_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_ascii_start();
        let end = text.find(|c: char| c.is_ascii_whitespace() || "=!(),<>".contains(c)).unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    fn expected(&self, what: &str) -> String {
        format!("expected {what} at {:?}", self.0)
    }
}

/// Terms such as `metadata.name=web,status.phase!=Failed`, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSelector(pub Vec<FieldRequirement>);

#[derive(Clone, Debug, PartialEq)]
pub struct FieldRequirement {
    pub field: String,
    pub equal: bool,
    pub value: String,
}

impl FieldSelector {
    /// The value that `field` must have, if the selector fixes it.
    pub fn required(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }
}

impl std::fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let terms = self.0.iter().map(|FieldRequirement { field, equal, value }| {
            let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            format!("{field}{}{value}", if *equal { "=" } else { "!=" })
        });
        f.write_str(&Vec::from_iter(terms).join(","))
    }
}

impl FromStr for FieldSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut escaped = false;
        let separator = |c: char| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        };
        text.split(separator).filter(|term| !term.is_empty()).map(field_requirement).collect::<Result<_, _>>().map(Self)
    }
}

fn field_requirement(term: &str) -> Result<FieldRequirement, String> {
    let (field, value) = term.split_once('=').ok_or_else(|| format!("{term:?} has no =, == or !="))?;
    let (field, equal, value) = match field.strip_suffix('!') {
        Some(field) => (field, false, value),
        None => (field, true, value.strip_prefix('=').unwrap_or(value)),
    };
    let (mut plain, mut chars) = (String::new(), value.chars());
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => chars.next().filter(|c| "\\,=".contains(*c)).ok_or_else(|| format!("bad escape in {term:?}"))?,
            '=' => return Err(format!("write the second = of {term:?} as \\=")),
            c => c,
        });
    }
    Ok(FieldRequirement { field: field.into(), equal, value: plain })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn label_selectors_match_as_in_kubernetes() {
        let labels = json!({"app": "web", "example.com/n": "5", "empty": ""});
        for (text, matches) in [
            ("", true),
            ("app=web", true),
            ("app == web , !gone", true),
            ("app!=web", false),
            ("gone!=web", true),
            ("app in (db, web)", true),
            ("app notin (db,web)", false),
            ("empty=", true),
            ("empty in ()", true),
            ("app,gone", false),
            ("example.com/n>4,example.com/n<6", true),
            ("app>4", false),
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn malformed_label_selectors_are_refused() {
        for text in ["a in b", "a in (b", "a,", ",a", "a=b c", "!a=b", "a>x", "é=1", "a=-", "a/b/c", "a b", "="] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }

    #[test]
    fn field_selectors_take_escapes() {
        let FieldSelector(terms) = r"a=1\,2,b!=,c==\\".parse().unwrap();
        let seen: Vec<_> = terms.iter().map(|term| (&*term.field, term.equal, &*term.value)).collect();
        assert_eq!(seen, [("a", true, "1,2"), ("b", false, ""), ("c", true, "\\")]);
        assert_eq!(FieldSelector(terms).to_string(), r"a=1\,2,b!=,c=\\");
        for text in ["a", "a=b=c", r"a=\x"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }
}
