//! Kubernetes' functions on URLs. They keep what was written, as Go does, where a browser's parser would normalise it.

use std::collections::HashMap;
use std::sync::LazyLock;

use cel::common::types::STRING_TYPE;
use cel::{Env, Value};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use regex::Regex;

use super::library::{Declared, Named, function, named, text};

const ESCAPED_IN_PATHS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// An absolute URL, or an absolute path.
static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let host = r"(?<host>(?:\[(?<literal>[^\]/]*)\]|(?<name>[^:/?#\[\] ]*))(?::(?<port>[0-9]*))?)";
    let origin = format!(r"(?<scheme>[A-Za-z][A-Za-z0-9+.-]*):(?://(?:[^/?#]*@)?{host}|[^/?#][^?#]*)?");
    Regex::new(&format!(r"^(?:{origin})?(?<path>/[^?#]*)?(?:\?(?<query>[^#]*))?(?:#.*)?$")).expect("a valid pattern")
});

#[derive(Debug, PartialEq, Eq)]
struct Url(String);

named!(Url, "kubernetes.URL");

pub(super) fn declare(env: &mut Env) -> Declared {
    let kind = Url::cel_type;
    function!(env, "isURL", [STRING_TYPE], |all| Ok(Url::parse(text(&all[0])).is_some().into()));
    function!(env, "url", [STRING_TYPE], |all| Ok(Url::parse(text(&all[0])).ok_or("it is not a URL")?.wrap()));
    function!(env, kind(), "getScheme", [], |all| Ok(part(all, "scheme")?.to_lowercase().into()));
    function!(env, kind(), "getHost", [], |all| Ok(part(all, "host")?.into()));
    function!(env, kind(), "getHostname", [], |all| Ok([part(all, "literal")?, part(all, "name")?].concat().into()));
    function!(env, kind(), "getPort", [], |all| Ok(part(all, "port")?.into()));
    function!(env, kind(), "getEscapedPath", [], |all| {
        Ok(utf8_percent_encode(part(all, "path")?, ESCAPED_IN_PATHS).to_string().into())
    });
    function!(env, kind(), "getQuery", [], |all| {
        let mut query = HashMap::<String, Vec<String>>::new();
        for (key, value) in form_urlencoded::parse(part(all, "query")?.as_bytes()).into_owned() {
            query.entry(key).or_default().push(value);
        }
        Ok(query.into())
    });
    Ok(())
}

impl Url {
    fn parse(text: &str) -> Option<Self> {
        let parts = GRAMMAR.captures(text).filter(|_| !text.contains(|c: char| c.is_ascii_control()))?;
        let is_absolute = parts.name("scheme").is_some() || parts.name("path").is_some();
        // What follows `scheme://` is a host, and not a path that happens to start with two slashes.
        let has_bad_host = parts.name("scheme").is_some() && parts.name("host").is_none() && text.contains("://");
        (is_absolute && !has_bad_host).then(|| Self(text.into()))
    }
}

fn part<'a>(arguments: &'a [Value], name: &str) -> Result<&'a str, String> {
    let parts = GRAMMAR.captures(&Url::of(&arguments[0])?.0);
    Ok(parts.and_then(|parts| parts.name(name)).map_or("", |part| part.as_str()))
}
