//! What a rule asks of a request, and which of two rules that both fit is tried first.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use flotilla_api::traffic::rules::is_token;
use flotilla_api::traffic::template::Pattern;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::RouteKind;
use crate::ingress::message::Request;

#[derive(Default, PartialEq)]
pub struct Match {
    path: Path,
    method: Option<Box<str>>,
    headers: Fields,
    query: Fields,
}

/// Headers or parameters, by name.
type Fields = Box<[(Box<str>, Text)]>;

#[derive(PartialEq)]
enum Path {
    /// With no slash at its end.
    Prefix(Arc<str>),
    Whole(Text),
    Call(Box<Call>),
}

/// gRPC's `/SERVICE/METHOD`.
#[derive(PartialEq)]
struct Call {
    service: Option<Text>,
    method: Option<Text>,
}

#[derive(PartialEq)]
enum Text {
    Exact(Box<str>),
    Pattern(Pattern),
}

/// The greatest is tried first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    /// An exact path beats a pattern, which beats a prefix. A call has the length of its service here.
    path_kind: usize,
    length: usize,
    has_method: bool,
    headers: usize,
    query: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct HttpMatch {
    path: Option<WrittenPath>,
    method: Option<Box<str>>,
    headers: Vec<WrittenField>,
    query_params: Vec<WrittenField>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GrpcMatch {
    method: Option<WrittenCall>,
    headers: Vec<WrittenField>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPath {
    r#type: Option<PathType>,
    value: Option<String>,
}

#[derive(Deserialize)]
enum PathType {
    Exact,
    PathPrefix,
    RegularExpression,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenCall {
    r#type: TextType,
    service: String,
    method: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenField {
    #[serde(default)]
    r#type: TextType,
    name: String,
    value: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
enum TextType {
    #[default]
    Exact,
    RegularExpression,
}

impl Match {
    pub fn read(kind: RouteKind, written: &Value) -> Result<Self, String> {
        let (path, method, mut headers, query) = match kind {
            RouteKind::Http => {
                let it = HttpMatch::deserialize(written).map_err(|error| error.to_string())?;
                (it.path.map(WrittenPath::checked), it.method, it.headers, it.query_params)
            }
            RouteKind::Grpc => {
                let it = GrpcMatch::deserialize(written).map_err(|error| error.to_string())?;
                (it.method.map(WrittenCall::checked), None, it.headers, Vec::new())
            }
        };
        for header in &mut headers {
            header.name.make_ascii_lowercase();
        }
        if let Some(header) = headers.iter().find(|header| !is_token(&header.name)) {
            return Err(format!("{:?} is not the name of a header", header.name));
        }
        Ok(Self {
            path: path.transpose()?.unwrap_or_default(),
            method,
            headers: fields(headers)?,
            query: fields(query)?,
        })
    }

    /// Most rules take every request.
    pub fn into_shared(self) -> Arc<Self> {
        static ANY: LazyLock<Arc<Match>> = LazyLock::new(Arc::default);
        if self == **ANY { ANY.clone() } else { self.into() }
    }

    /// `path` is the request's, decoded.
    pub fn fits(&self, path: &str, request: &Request) -> bool {
        let header = |name: &str| match name {
            "host" => Some(request.authority),
            _ => str::from_utf8(request.header(name)?).ok(),
        };
        self.path.fits(path)
            && self.method.as_ref().is_none_or(|method| **method == *request.method)
            && self.headers.iter().all(|(name, text)| header(name).is_some_and(|value| text.fits(value)))
            && self.query.iter().all(|(name, text)| parameter(request.target, name).is_some_and(|it| text.fits(&it)))
    }

    pub fn prefix(&self) -> Option<&Arc<str>> {
        if let Path::Prefix(prefix) = &self.path { Some(prefix) } else { None }
    }

    pub fn precedence(&self) -> Precedence {
        let weight = |text: &Option<Text>| match text {
            Some(Text::Exact(text)) => 1 + text.len(),
            Some(Text::Pattern(_)) => 1,
            None => 0,
        };
        let (path_kind, length) = match &self.path {
            Path::Whole(Text::Exact(_)) => (2, 0),
            Path::Whole(Text::Pattern(_)) => (1, 0),
            Path::Prefix(prefix) => (0, prefix.len()),
            Path::Call(call) => (weight(&call.service), weight(&call.method)),
        };
        let has_method = self.method.is_some();
        Precedence { path_kind, length, has_method, headers: self.headers.len(), query: self.query.len() }
    }
}

impl Default for Path {
    fn default() -> Self {
        Self::Prefix(Arc::default())
    }
}

impl Path {
    fn fits(&self, path: &str) -> bool {
        match self {
            Self::Prefix(prefix) => path.strip_prefix(&**prefix).is_some_and(|it| it.is_empty() || it.starts_with('/')),
            Self::Whole(text) => text.fits(path),
            Self::Call(call) => {
                path.strip_prefix('/').and_then(|it| it.split_once('/')).is_some_and(|(service, method)| {
                    call.service.iter().all(|text| text.fits(service))
                        && call.method.iter().all(|text| text.fits(method))
                })
            }
        }
    }
}

impl Text {
    fn new(kind: TextType, text: &str) -> Result<Self, String> {
        match kind {
            TextType::Exact => Ok(Self::Exact(text.into())),
            TextType::RegularExpression => {
                Pattern::whole(text).map(Self::Pattern).map_err(|why| format!("the pattern {text:?} is wrong: {why}"))
            }
        }
    }

    fn fits(&self, text: &str) -> bool {
        match self {
            Self::Exact(wanted) => **wanted == *text,
            Self::Pattern(pattern) => pattern.is_match(text),
        }
    }
}

impl WrittenPath {
    fn checked(self) -> Result<Path, String> {
        let text = self.value.as_deref().unwrap_or("/");
        let decoded = percent_decode_str(text).decode_utf8_lossy();
        match self.r#type.unwrap_or(PathType::PathPrefix) {
            PathType::RegularExpression => Text::new(TextType::RegularExpression, text).map(Path::Whole),
            _ if !text.starts_with('/') || text.contains("//") => {
                Err(format!("the path {text:?} must start with / and have no //"))
            }
            PathType::Exact => Ok(Path::Whole(Text::Exact(decoded.into()))),
            PathType::PathPrefix => Ok(Path::Prefix(decoded.trim_end_matches('/').into())),
        }
    }
}

impl WrittenCall {
    fn checked(self) -> Result<Path, String> {
        let part = |text: &str| (!text.is_empty()).then(|| Text::new(self.r#type, text)).transpose();
        Ok(Path::Call(Box::new(Call { service: part(&self.service)?, method: part(&self.method)? })))
    }
}

/// Of those with one name, only the first counts.
fn fields(written: Vec<WrittenField>) -> Result<Fields, String> {
    let mut fields: Vec<(Box<str>, Text)> = Vec::new();
    for WrittenField { r#type, name, value } in written {
        if fields.iter().all(|(known, _)| **known != name) {
            fields.push((name.into(), Text::new(r#type, &value)?));
        }
    }
    Ok(fields.into())
}

/// Its first value, decoded as a form's.
fn parameter<'a>(target: &'a str, wanted: &str) -> Option<Cow<'a, str>> {
    let decode = |text: &'a str| match text.contains('+') {
        true => percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into(),
        false => percent_decode_str(text).decode_utf8_lossy(),
    };
    let mut pairs = target.split_once('?')?.1.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.find(|(name, _)| decode(name) == wanted).map(|(_, value)| decode(value))
}
