//! Runs a customization's Lua script. Each run has a state of its own, so none can affect another.

mod convert;
mod kube;
mod pattern;
mod sandbox;
mod strings;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::json::Json;
use flotilla_queue::Aside;
use mlua::{Function, MultiValue};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::sandbox::{Sandbox, TIME_LIMIT};
use super::question::{Answer, Operation, Question};

/// For so long after it has run out of time on an object, a script fails on that one at once.
const REST: Duration = Duration::from_secs(3);

static RUNS: Aside = Aside::new("the script", 4, None);

pub struct Script {
    source: Arc<str>,
    /// By namespace and name.
    resting_until: Arc<Mutex<HashMap<[String; 2], Instant>>>,
}

impl Script {
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), resting_until: Arc::default() }
    }

    /// Compiles it without running it.
    pub fn check(&self) -> Result<(), String> {
        Sandbox::new().and_then(|sandbox| sandbox.compile(&self.source).map(drop)).map_err(|error| describe(&error))
    }

    pub async fn answer(&self, question: &Question<'_>) -> Result<Answer, String> {
        let object = [question.object.namespace(), question.object.name()].map(String::from);
        let (source, operation, arguments) = (self.source.clone(), question.operation, arguments(question));
        let resting_until = self.resting_until.clone();
        let attempt = move || {
            let started = Instant::now();
            if resting_until.lock().get(&object).is_some_and(|until| started < *until) {
                return Err(sandbox::out_of_time());
            }
            let outcome = run(&source, operation, &arguments);
            if outcome.is_err() && started.elapsed() >= TIME_LIMIT {
                let mut resting_until = resting_until.lock();
                resting_until.retain(|_, until| started < *until);
                resting_until.insert(object, Instant::now() + REST);
            }
            outcome.map_err(|error| describe(&error))
        };
        RUNS.run(question.object.namespace(), attempt).await.map_err(|error| error.message)?
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

fn arguments(question: &Question) -> Vec<Value> {
    let second = match question.operation {
        Operation::ReviseReplica => Some(question.replicas.into()),
        Operation::Retain => question.observed_object.cloned(),
        // Scripts test for nil, which is what Karmada gives them when there are none.
        Operation::AggregateStatus if !question.aggregated_status.is_empty() => Some(json!(question.aggregated_status)),
        _ => None,
    };
    [question.object.clone()].into_iter().chain(second).collect()
}

fn run(source: &str, operation: Operation, arguments: &[Value]) -> mlua::Result<Answer> {
    let (sandbox, name) = (Sandbox::new()?, operation.script_names().1);
    let lua = sandbox.lua();
    sandbox.compile(source)?.call::<()>(())?;
    let function: Function =
        lua.globals().get(name).map_err(|_| mlua::Error::runtime(format!("the script defines no function {name}")))?;
    let given = arguments.iter().map(|value| convert::to_lua(lua, value)).collect::<mlua::Result<MultiValue>>()?;
    let (first, second): (mlua::Value, mlua::Value) = function.call(given)?;
    let mut answer = Answer::default();
    match operation {
        Operation::InterpretReplica => {
            answer.replicas = first.as_f64().or(first.as_i64().map(|whole| whole as f64)).map(|count| count as i32);
            answer.replica_requirements = convert::typed(lua, &second, json!({}))?;
        }
        Operation::InterpretComponent => answer.components = convert::typed(lua, &first, json!([]))?,
        Operation::InterpretDependency if first.is_nil() => return Err(mlua::Error::runtime("it must return a table")),
        Operation::InterpretDependency => answer.dependencies = convert::typed(lua, &first, json!([]))?,
        Operation::InterpretStatus => answer.raw_status = convert::typed(lua, &first, json!({}))?,
        Operation::InterpretHealth => answer.healthy = first.as_boolean(),
        Operation::ReviseReplica | Operation::Retain => answer.object = convert::to_json(lua, &first, arguments)?,
        Operation::AggregateStatus => answer.object = convert::to_json(lua, &first, &[])?,
    }
    Ok(answer)
}

/// The cause, without Lua's traceback.
fn describe(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => describe(cause),
        mlua::Error::MemoryError(_) => sandbox::out_of_memory(),
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            let message = message.split("\nstack traceback:").next().unwrap_or_default();
            message[..message.floor_char_boundary(1024)].to_owned()
        }
        other => other.to_string(),
    }
}
