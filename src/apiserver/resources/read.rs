//! Get and list, and what their `resourceVersion` parameters mean.

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::key::Revision;
use flotilla_api::well_known::PODS;
use flotilla_store::registry::{Filter, Freshness, ListOptions, Registry, Target};
use http::StatusCode;
use serde_json::json;

use super::view::View;
use crate::ApiServer;
use crate::pipeline::Request;
use crate::query::Query;
use crate::response::{self, Response};
use crate::views::{self, pods};

pub(super) const MATCH: &str = "resourceVersionMatch";

pub(super) async fn get(registry: &Registry, request: &Request, target: &Target) -> Result<Response, ApiError> {
    let view = View::of_object(request, target)?;
    let freshness = request.query.parsed("resourceVersion")?.map_or(Freshness::Latest, Freshness::NotOlderThan);
    let stored = registry.get(target, freshness).await;
    Ok(view.object(StatusCode::OK, &*views::get(registry.cache(), target, stored)?))
}

pub(super) async fn list(server: &ApiServer, request: &Request, target: &Target) -> Result<Response, ApiError> {
    let view = View::of_list(request, target)?;
    let is_pods = target.resource.collection == PODS;
    // Members are always asked for their latest state, which is not older than any that they gave.
    let options = match request.query.get("resourceVersion") {
        Some(version) if is_pods && pods::is_of_members(version) && request.query.get(MATCH) != Some("Exact") => {
            options(&request.query.without(&["resourceVersion", MATCH]))?
        }
        _ => options(&request.query)?,
    };
    let (mut response, warnings) = if is_pods && let Some(it) = Box::pin(server.pods.list(target, &options)).await? {
        (view.items(it.items, json!({"resourceVersion": it.version, "continue": it.token})), it.warnings)
    } else {
        let mut page = server.registry.list(target, &options).await?;
        let warnings = views::complete(server, &request.user, target, &options, view.is_table(), &mut page).await;
        (view.list(page), warnings)
    };
    response::warn(&mut response, &warnings);
    Ok(response)
}

pub fn filter(query: &Query) -> Result<Filter, ApiError> {
    Ok(Filter {
        labels: query.parsed("labelSelector")?.unwrap_or_default(),
        fields: query.parsed("fieldSelector")?.unwrap_or_default(),
    })
}

fn options(query: &Query) -> Result<ListOptions, ApiError> {
    let forbidden = |field, why| Err(invalid(FieldError::forbidden(field, why)));
    let limit = usize::try_from(query.parsed::<i64>("limit")?.unwrap_or(0)).unwrap_or(0);
    let token = query.get("continue");
    if query.flag("sendInitialEvents").is_some() {
        return forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list");
    }
    let freshness = match (query.get(MATCH), query.parsed("resourceVersion")?) {
        (Some(_), None) => {
            return forbidden(MATCH, "resourceVersionMatch is forbidden unless resourceVersion is provided");
        }
        (Some(_), _) if token.is_some() => {
            return forbidden(MATCH, "resourceVersionMatch is forbidden when continue is provided");
        }
        (Some("Exact"), Some(Revision(0))) => {
            return forbidden(MATCH, "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"");
        }
        (Some("Exact"), Some(revision)) => Freshness::Exact(revision),
        (Some("NotOlderThan"), Some(revision)) => Freshness::NotOlderThan(revision),
        (Some(other), _) => {
            return Err(invalid(FieldError::not_supported(MATCH, other, &["Exact", "NotOlderThan", ""])));
        }
        (None, None) => Freshness::Latest,
        (None, Some(Revision(1..))) if token.is_some() => {
            return Err(ApiError::bad_request("specifying resource version is not allowed when using continue"));
        }
        // From before `resourceVersionMatch` existed: a first page is of exactly the revision given.
        (None, Some(revision @ Revision(1..))) if limit > 0 => Freshness::Exact(revision),
        (None, Some(revision)) => Freshness::NotOlderThan(revision),
    };
    Ok(ListOptions { filter: filter(query)?, freshness, limit, continue_token: token.unwrap_or_default().into() })
}

pub(super) fn invalid(error: FieldError) -> ApiError {
    ApiError::invalid("meta.k8s.io", "ListOptions", "", &[error])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_resource_version_rule_of_a_list_holds() {
        use Freshness::*;
        let cases = [
            ("resourceVersion=", Ok(Latest)),
            ("resourceVersion=0&limit=5", Ok(NotOlderThan(Revision(0)))),
            ("resourceVersion=7", Ok(NotOlderThan(Revision(7)))),
            ("resourceVersion=7&limit=5", Ok(Exact(Revision(7)))),
            ("resourceVersion=7&limit=5&resourceVersionMatch=NotOlderThan", Ok(NotOlderThan(Revision(7)))),
            ("resourceVersion=7&resourceVersionMatch=Exact", Ok(Exact(Revision(7)))),
            ("resourceVersion=0&resourceVersionMatch=Exact", Err(422)),
            ("resourceVersion=7&resourceVersionMatch=Near", Err(422)),
            ("resourceVersionMatch=NotOlderThan", Err(422)),
            ("resourceVersion=7&resourceVersionMatch=Exact&continue=x", Err(422)),
            ("resourceVersion=7&continue=x", Err(400)),
            ("resourceVersion=seven", Err(400)),
            ("limit=many", Err(400)),
            ("sendInitialEvents=true", Err(422)),
        ];
        for (query, expected) in cases {
            assert_eq!(options(&Query::parse(query)).map(|it| it.freshness).map_err(|it| it.code), expected, "{query}");
        }
    }
}
