//! A request's query string. Of a repeated parameter the first counts, and an empty one counts as absent.

use std::fmt::Display;
use std::str::FromStr;

use flotilla_api::error::ApiError;
use flotilla_api::selector::FieldSelector;

#[derive(Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn without(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(key, _)| !names.contains(&key.as_str())).cloned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    /// As in Kubernetes, any value but `0` and `false` is true, even an empty one.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let parse = |text: &str| text.parse().map_err(|why| ApiError::bad_request(format!("invalid {name}: {why}")));
        self.get(name).map(parse).transpose()
    }

    /// The one name that the field selector allows, if it fixes one.
    pub fn selected_name(&self) -> Option<String> {
        let selector: FieldSelector = self.parsed("fieldSelector").ok()??;
        selector.required("metadata.name").map(Into::into)
    }
}
