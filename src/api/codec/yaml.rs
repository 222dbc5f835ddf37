//! YAML as Kubernetes reads it: version 1.1, in which `0644` is octal and `yes` is true.

use std::borrow::Cow;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::Decoded;
use crate::error::ApiError;
use crate::stack::on_deep_stack;

const MAX_DEPTH: usize = 120;

/// What aliases may add to a text, in parser events and in bytes.
const MAX_ALIAS_EVENTS: usize = 100_000;
const MAX_ALIAS_BYTES: usize = 8 << 20;

/// Says what is wrong, and on which line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

/// The documents of a YAML or JSON file, without the empty ones. The file may be UTF-8 or UTF-16.
pub fn yaml_documents(bytes: &[u8]) -> Result<Vec<Value>, YamlError> {
    Ok(parse(bytes, DuplicateKeyPolicy::Error)?.into_iter().map(|document| document.value).collect())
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
    on_deep_stack(|| read(&text, duplicate_keys)).map_err(|error| YamlError(error + &hint()))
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
