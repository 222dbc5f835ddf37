//! Content negotiation: the first form in a request's `Accept` header that the server can give.

use flotilla_api::error::ApiError;
use http::HeaderMap;
use http::header::ACCEPT;

use super::query::Query;

/// The API version of tables and of metadata.
pub const META: &str = "meta.k8s.io/v1";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accepted {
    pub encoding: Encoding,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Json,
    Yaml,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Form {
    /// The thing that was asked for, as it is.
    #[default]
    Plain,
    Table,
    Metadata,
    MetadataList,
    AggregatedDiscovery,
}

impl Accepted {
    /// The client's favourite among [`Form::Plain`] and `offered`.
    pub fn negotiate(headers: &HeaderMap, offered: &[Form]) -> Result<Self, ApiError> {
        let lines = headers.get_all(ACCEPT).into_iter().filter_map(|line| line.to_str().ok());
        let mut ranges = lines.flat_map(|line| line.split(',')).filter(|range| !range.trim().is_empty()).peekable();
        if ranges.peek().is_none() {
            return Ok(Self::default());
        }
        let usable = ranges.filter_map(parse).filter(|(it, _)| it.form == Form::Plain || offered.contains(&it.form));
        let best = usable.reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map(|(accepted, _)| accepted).ok_or_else(|| {
            let message = "only the following media types are accepted: application/json, application/yaml";
            ApiError::new(406, "NotAcceptable", message)
        })
    }
}

/// What a table's row should carry of its object.
pub fn row_object(query: &Query) -> Result<Option<Form>, ApiError> {
    match query.get("includeObject") {
        None | Some("Metadata") => Ok(Some(Form::Metadata)),
        Some("Object") => Ok(Some(Form::Plain)),
        Some("None") => Ok(None),
        Some(_) => Err(ApiError::bad_request("includeObject must be Metadata, Object or None")),
    }
}

/// One media range and its weight, if the server knows it.
fn parse(range: &str) -> Option<(Accepted, f32)> {
    let (media_type, parameters) = range.split_once(';').unwrap_or((range, ""));
    let encoding = match media_type.trim() {
        "application/json" | "application/*" | "*/*" => Encoding::Json,
        "application/yaml" => Encoding::Yaml,
        _ => return None,
    };
    let parameter = |name| {
        let mut pairs = parameters.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    };
    let form = match (parameter("g"), parameter("v"), parameter("as")) {
        (_, _, "") => Form::Plain,
        ("meta.k8s.io", "v1", "Table") => Form::Table,
        ("meta.k8s.io", "v1", "PartialObjectMetadata") => Form::Metadata,
        ("meta.k8s.io", "v1", "PartialObjectMetadataList") => Form::MetadataList,
        ("apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList") => Form::AggregatedDiscovery,
        _ => return None,
    };
    let weight = parameter("q").parse().unwrap_or(1.0);
    (weight > 0.0).then_some((Accepted { encoding, form }, weight))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_form_that_is_on_offer_wins() {
        use Encoding::*;
        use Form::*;
        let cases = [
            ("", Some((Json, Plain))),
            ("application/vnd.kubernetes.protobuf, */*", Some((Json, Plain))),
            ("application/json;as=Table;v=v1;g=meta.k8s.io,application/json", Some((Json, Table))),
            ("application/json;as=Table;v=v9;g=meta.k8s.io, application/yaml", Some((Yaml, Plain))),
            ("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json", Some((Json, Plain))),
            ("application/json;q=0.5, application/yaml", Some((Yaml, Plain))),
            ("application/json;stream=watch", Some((Json, Plain))),
            ("application/json;q=0", None),
            ("application/vnd.kubernetes.protobuf", None),
        ];
        for (header, expected) in cases {
            let accepted = Accepted::negotiate(&HeaderMap::from_iter([(ACCEPT, header.parse().unwrap())]), &[Table]);
            assert_eq!(accepted.ok().map(|it| (it.encoding, it.form)), expected, "{header}");
        }
    }
}
