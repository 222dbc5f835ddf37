//! The `Impersonate-*` headers. The sender needs the `impersonate` verb for each part of the identity that it asks for.

use flotilla_api::error::ApiError;
use flotilla_api::user::User;
use http::HeaderMap;
use percent_encoding::percent_decode_str;

use super::rbac::Rbac;
use super::{ANONYMOUS, AUTHENTICATED, UNAUTHENTICATED, service_account};
use crate::action::{Action, ResourceTarget};

const GROUP: &str = "authentication.k8s.io";

/// The user as whom its sender acts, if it is another.
pub fn impersonate(rbac: &Rbac, request: &crate::pipeline::Request) -> Result<Option<User>, ApiError> {
    let Some(mut user) = requested(&request.head.headers)? else { return Ok(None) };
    let require = |target| request.rely_on(rbac, Action::on("impersonate", target));

    let account = service_account::of_user(&user.username);
    require(match account {
        Some((namespace, name)) => ResourceTarget::new("", "serviceaccounts").within(namespace).named(name),
        None => ResourceTarget::new("", "users").named(&user.username),
    })?;
    for group in &user.groups {
        require(ResourceTarget::new("", "groups").named(group))?;
    }
    if !user.uid.is_empty() {
        require(ResourceTarget::new(GROUP, "uids").named(&user.uid))?;
    }
    for (key, values) in &user.extra {
        for value in values {
            require(ResourceTarget::new(GROUP, &format!("userextras/{key}")).named(value))?;
        }
    }

    if let Some((namespace, _)) = account.filter(|_| user.groups.is_empty()) {
        user.groups = service_account::groups(namespace);
    }
    if !user.groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED) {
        user.groups.push(if user.username == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED }.into());
    }
    Ok(Some(user))
}

fn requested(headers: &HeaderMap) -> Result<Option<User>, ApiError> {
    let mut requested = None::<User>;
    for (header, value) in headers {
        let Some(part) = header.as_str().strip_prefix("impersonate-") else { continue };
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        let user = requested.get_or_insert_default();
        match (part, part.strip_prefix("extra-")) {
            ("user", _) if user.username.is_empty() => user.username = value,
            ("uid", _) if user.uid.is_empty() => user.uid = value,
            ("group", _) => user.groups.push(value),
            (_, Some(key)) => {
                user.extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(value)
            }
            _ => return Err(ApiError::bad_request(format!("the header {header} is unknown or repeated"))),
        }
    }
    match requested {
        Some(user) if user.username.is_empty() => Err(ApiError::bad_request("impersonation needs a user: add --as")),
        requested => Ok(requested),
    }
}
