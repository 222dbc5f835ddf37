//! YAML as Kubernetes reads it: version 1.1, in which `0644` is octal and `yes` is true.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::Decoded;
use crate::error::ApiError;
use crate::stack::on_deep_stack;

const MAX_DEPTH: usize = 120;
/// Unicode keeps it for a program's own use, never to be sent to another.
const MASK: char = '\u{fdd0}';

/// What aliases may add to a text, in parser events and in bytes.
const MAX_ALIAS_EVENTS: usize = 100_000;
const MAX_ALIAS_BYTES: usize = 8 << 20;

/// Says what is wrong, and on which line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

/// The documents of a YAML or JSON file, without the empty ones. The file may be UTF-8 or UTF-16.
pub fn yaml_documents(bytes: &[u8]) -> Result<Vec<Value>, YamlError> {
    // JSON objects may follow each other with no `---` between them, as `jq` prints them.
    let stream: Result<Vec<Decoded>, _> = serde_json::Deserializer::from_str(&text(bytes)?).into_iter().collect();
    let is_plain = |document: &Decoded| document.value.is_object() && document.duplicate_fields.is_empty();
    let documents = match stream {
        Ok(objects) if objects.iter().all(is_plain) => objects,
        _ => parse(bytes, DuplicateKeyPolicy::Error)?,
    };
    Ok(documents.into_iter().map(|document| document.value).collect())
}

pub fn to_yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).expect("YAML can hold any JSON value")
}

/// The one document of a request.
pub(super) fn body(bytes: &[u8]) -> Result<Decoded, ApiError> {
    let documents = parse(bytes, DuplicateKeyPolicy::PassThrough)
        .map_err(|error| ApiError::bad_request(format!("the body is not valid YAML: {error}")))?;
    let [document] = <[_; 1]>::try_from(documents)
        .map_err(|all| ApiError::bad_request(format!("the body must hold one YAML document, not {}", all.len())))?;
    Ok(document)
}

fn parse(bytes: &[u8], duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Decoded>, YamlError> {
    let text = text(bytes)?;
    // It looks like a space, and comes with text that is copied from a web page.
    let hint = || match text.lines().position(|line| line.contains('\u{a0}')) {
        Some(index) => format!("; line {} has a no-break space, which YAML does not take for a space", index + 1),
        None => String::new(),
    };
    let masked = mask_overflows(&text);
    let mut documents = on_deep_stack(|| read(&masked, duplicate_keys)).map_err(|error| YamlError(error + &hint()))?;
    if masked.len() > text.len() {
        documents.iter_mut().for_each(|document| unmask(&mut document.value));
    }
    Ok(documents)
}

/// A git hash such as `123e4567` is too large for a number, so to kubectl it is text. The parser would refuse it, or
/// give infinity. With [`MASK`] in it, it is text there too.
fn mask_overflows(text: &str) -> Cow<'_, str> {
    static LARGE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\b[0-9.]+[eE]\+?[0-9]{3,}\b").expect("a valid pattern"));
    LARGE.replace_all(text, |found: &Captures| match found[0].parse::<f64>() {
        Ok(f64::INFINITY) => format!("{}{MASK}", &found[0]),
        _ => found[0].into(),
    })
}

fn unmask(value: &mut Value) {
    match value {
        Value::String(text) => text.retain(|letter| letter != MASK),
        Value::Array(items) => items.iter_mut().for_each(unmask),
        Value::Object(fields) => {
            fields.values_mut().for_each(unmask);
            *fields = std::mem::take(fields).into_iter().map(|(key, value)| (key.replace(MASK, ""), value)).collect();
        }
        _ => {}
    }
}

fn read(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Decoded>, String> {
    // The text's own size bounds what it can hold without aliases.
    let events = 2 * text.len() + MAX_ALIAS_EVENTS;
    let mut budget = serde_saphyr::Budget::default();
    (budget.max_depth, budget.max_documents, budget.max_events, budget.max_nodes) = (MAX_DEPTH, events, events, events);
    budget.max_total_scalar_bytes = text.len() + MAX_ALIAS_BYTES;
    budget.enforce_alias_anchor_ratio = false;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    options.duplicate_keys = duplicate_keys;
    options.legacy_octal_numbers = true;
    options.emit_comments = false;
    // A snippet would quote the file, which may be a Secret.
    options.with_snippet = false;

    let mut documents: Vec<Decoded> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))?;
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// The text of a file, without its byte order mark. That may also say UTF-16, as PowerShell's does.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, YamlError> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(YamlError(format!("line {line} is not {}: save the file as UTF-8", encoding.name())));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_reads_the_same_however_an_editor_saved_it() {
        let text = "# note\n---\n---\na: |\n  é\n  b\n---\n# only a comment\n---\n{\"b\": 1}\n---\n";
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [text.into(), windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(yaml_documents(&bytes).unwrap(), [json!({"a": "é\nb\n"}), json!({"b": 1})]);
        }
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let text =
            "base: &base {mode: 0644, quoted: '0644', flag: yes, 80: 1.0, day: 2024-01-01, none: ~}\ncopy: {<<: *base}";
        let base = json!({"mode": 420, "quoted": "0644", "flag": true, "80": 1, "day": "2024-01-01", "none": null});
        assert_eq!(yaml_documents(text.as_bytes()).unwrap(), [json!({"base": base, "copy": base})]);
    }

    /// The answers are kubectl 1.34's.
    #[test]
    fn what_looks_like_a_number_or_a_truth_value_is_one_where_it_is_to_kubectl() {
        let texts = "123e4567 1:30 2024-01-01T00:00:00Z 0x _1 0.0.1 nan inf Infinity 1e"
            .split(' ')
            .map(|text| (text, json!(text)));
        let others = json!({
            "1234e56": 1.234e59, "1e-999": 0, "0e1234": 0, "0o17": 15, "0x1F": 31, "0X1f": 31, "0b11": 3, "1_000": 1000,
            "00": 0, "+1": 1, ".5": 0.5, "5.": 5, "1E3": 1000, "1.10": 1.1,
            "12345678901234567890123": 1.2345678901234568e22, "y": true, "N": false, "on": true, "TRUE": true, "Null": null,
        });
        let cases = texts.chain(others.as_object().unwrap().iter().map(|(text, value)| (text.as_str(), value.clone())));
        let read = |text| yaml_documents(format!("a: {text}").as_bytes()).map(|mut all| all[0]["a"].take());
        let wrong =
            cases.map(|(text, value)| (text, read(text), value)).filter(|(_, read, value)| read.as_ref() != Ok(value));
        assert_eq!(Vec::from_iter(wrong), []);
    }

    #[test]
    fn a_git_hash_is_the_same_text_wherever_it_stands() {
        let read = yaml_documents(b"123e4567: [123e4567, '123e4567', v-123e4567] # 123e4567").unwrap();
        assert_eq!(read, [json!({"123e4567": ["123e4567", "123e4567", "v-123e4567"]})]);
    }

    #[test]
    fn json_objects_may_follow_each_other() {
        assert_eq!(
            yaml_documents(b"{\"a\": 1}{\"b\": 2}\n{}\n").unwrap(),
            [json!({"a": 1}), json!({"b": 2}), json!({})]
        );
    }

    #[test]
    fn errors_name_the_line() {
        for text in [&b"a: 1\nb: 2\nc: d: e\n"[..], b"a: 1\nb: 2\na: 3\n", b"a: 1\nb: 2\nc: \xe9\n"] {
            let error = yaml_documents(text).unwrap_err();
            assert!(error.0.contains("line 3"), "{error}");
        }
    }

    #[test]
    fn bombs_are_refused() {
        let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
        let laughs = format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>());
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
        for text in [laughs, wide, "[".repeat(100_000), "- ".repeat(100_000)] {
            assert!(yaml_documents(text.as_bytes()).is_err(), "{text:.30}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let texts = ["yes", "0644", "1e3", "1_000", "", " a", "a: b", "a\nb\n", "null", "~", "#", "2024-01-01", "<<"];
        let value = json!({"texts": texts, "long": "word ".repeat(50), "<<": {"on": [], "1": {}}, "n": [null, 0.5]});
        assert_eq!(yaml_documents(to_yaml(&value).as_bytes()).unwrap(), [value]);
    }
}
