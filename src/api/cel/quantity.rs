//! Kubernetes' functions on quantities and on semantic versions.

use cel::common::types::{BOOL_TYPE, INT_TYPE, STRING_TYPE};
use cel::{Env, Value};
use semver::{BuildMetadata, Version};

use super::library::{Declared, Named, declare_order, function, named, text};
use crate::quantity::Quantity;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Semver(Version);

named!(Quantity, "kubernetes.Quantity");
named!(Semver, "kubernetes.Semver");

pub(super) fn declare(env: &mut Env) -> Declared {
    let kind = Quantity::cel_type;
    function!(env, "quantity", [STRING_TYPE], |all| quantity(&all[0]).map(Named::wrap));
    function!(env, "isQuantity", [STRING_TYPE], |all| Ok(quantity(&all[0]).is_ok().into()));
    function!(env, kind(), "isInteger", [], |all| Ok(quantity(&all[0])?.as_integer().is_some().into()));
    function!(env, kind(), "asInteger", [], |all| {
        quantity(&all[0])?.as_integer().map(Value::Int).ok_or_else(|| "cannot convert value to integer".into())
    });
    function!(env, kind(), "asApproximateFloat", [], |all| Ok(quantity(&all[0])?.as_float().into()));
    function!(env, kind(), "sign", [], |all| Ok(quantity(&all[0])?.whole().signum().into()));
    function!(env, "sign", [kind()], |all| Ok(quantity(&all[0])?.whole().signum().into()));
    for other in [kind(), INT_TYPE] {
        function!(env, kind(), "add", [other.to_owned()], |all| Ok((quantity(&all[0])? + quantity(&all[1])?).wrap()));
        function!(env, kind(), "sub", [other], |all| Ok((quantity(&all[0])? + -quantity(&all[1])?).wrap()));
    }
    declare_order::<Quantity>(env)?;

    function!(env, "semver", [STRING_TYPE], |all| semver(all).map(Named::wrap));
    function!(env, "semver", [STRING_TYPE, BOOL_TYPE], |all| semver(all).map(Named::wrap));
    function!(env, "isSemver", [STRING_TYPE], |all| Ok(semver(all).is_ok().into()));
    function!(env, "isSemver", [STRING_TYPE, BOOL_TYPE], |all| Ok(semver(all).is_ok().into()));
    function!(env, Semver::cel_type(), "major", [], |all| Ok(Value::Int(Semver::of(&all[0])?.0.major as i64)));
    function!(env, Semver::cel_type(), "minor", [], |all| Ok(Value::Int(Semver::of(&all[0])?.0.minor as i64)));
    function!(env, Semver::cel_type(), "patch", [], |all| Ok(Value::Int(Semver::of(&all[0])?.0.patch as i64)));
    declare_order::<Semver>(env)
}

fn quantity(value: &Value) -> Result<Quantity, String> {
    match value {
        Value::String(text) => text.parse::<Quantity>().map_err(|error| error.to_string()),
        Value::Int(whole) => Ok(Quantity::from_millis(i128::from(*whole) * 1000)),
        other => Quantity::of(other).copied(),
    }
}

/// A second argument of `true` forgives a leading `v`, leading zeros and missing parts.
fn semver(arguments: &[Value]) -> Result<Semver, String> {
    let mut written = text(&arguments[0]).to_owned();
    if arguments.get(1) == Some(&Value::Bool(true)) {
        let bare = written.strip_prefix('v').unwrap_or(&written);
        let (numbers, rest) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let unpadded = |part: &str| part.parse::<u64>().map_or(part.to_owned(), |number| number.to_string());
        let mut parts = Vec::from_iter(numbers.split('.').map(unpadded));
        if rest.is_empty() && parts.len() < 3 {
            parts.resize(3, "0".into());
        }
        written = parts.join(".") + rest;
    }
    let version = Version::parse(&written).map_err(|error| error.to_string())?;
    Ok(Semver(Version { build: BuildMetadata::EMPTY, ..version }))
}
