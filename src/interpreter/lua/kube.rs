//! The `kube` module that Karmada gives its scripts.

use flotilla_api::karmada::binding::ReplicaRequirements;
use flotilla_api::quantity::Quantity;
use mlua::{Error, Lua, Result, Table, Variadic};
use serde_json::json;

use super::convert::{to_json, to_lua};
use crate::built_in;

pub fn library(lua: &Lua) -> Result<Table> {
    lua.create_table_from([
        ("resourceAdd", lua.create_function(add)?),
        ("getResourceQuantity", lua.create_function(as_number)?),
        ("accuratePodRequirements", lua.create_function(requirements)?),
        ("getPodDependencies", lua.create_function(dependencies)?),
    ])
}

fn add(_: &Lua, amounts: Variadic<Option<String>>) -> Result<String> {
    let sum =
        amounts.into_iter().try_fold(Quantity::default(), |sum, amount| quantity(amount).map(|amount| sum + amount));
    Ok(sum?.to_string())
}

fn as_number(_: &Lua, amount: Option<String>) -> Result<f64> {
    match quantity(amount)? {
        amount if amount.is_negative() => Err(Error::runtime(format!("the quantity {amount} is negative"))),
        amount if amount.millis() == i64::MAX => Ok(amount.whole() as f64),
        amount => Ok(amount.millis() as f64 / 1000.0),
    }
}

fn requirements(lua: &Lua, template: Table) -> Result<mlua::Value> {
    let template = to_json(lua, &mlua::Value::Table(template), &[])?;
    to_lua(lua, &json!(ReplicaRequirements::of_pod(&template["spec"], "")))
}

fn dependencies(lua: &Lua, (template, namespace): (Table, Option<String>)) -> Result<mlua::Value> {
    let template = to_json(lua, &mlua::Value::Table(template), &[])?;
    let metadata = json!({"namespace": namespace.as_deref().unwrap_or("default")});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    to_lua(lua, &json!(built_in::dependencies(&pod)))
}

/// Nil is zero.
fn quantity(text: Option<String>) -> Result<Quantity> {
    text.map_or(Ok(Quantity::default()), |text| text.parse().map_err(Error::runtime))
}
