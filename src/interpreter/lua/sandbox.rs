//! A Lua 5.1 state that reaches nothing outside itself, and ends within limits of time and memory.
//!
//! The clock is read between instructions, so every library function that could run long by itself is replaced here
//! or in `strings`.

use std::time::{Duration, Instant};

use mlua::{Error, Function, HookTriggers, IntoLuaMulti, Lua, LuaOptions, MultiValue, StdLib, Table, Value, VmState};

use super::{kube, strings};

pub const TIME_LIMIT: Duration = Duration::from_secs(1);
pub const MEMORY_LIMIT: usize = 64 << 20;

/// Lua's own limit of 200 is more than a thread's stack holds of our frames.
const MAX_NESTING: usize = 32;

/// Nothing that loads code, or reaches an environment or a metatable.
const GLOBALS: &[&str] = &[
    "_G", "_VERSION", "assert", "error", "ipairs", "math", "next", "os", "pairs", "pcall", "select", "string", "table",
    "tonumber", "tostring", "type", "unpack",
];
const OS: &[&str] = &["date", "time"];

pub struct Sandbox(Lua);

struct Deadline(Instant);

/// How many calls from the library back into Lua are under way.
struct Nesting(usize);

impl Sandbox {
    pub fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::new())?;
        let globals = lua.globals();
        keep_only(&globals, GLOBALS)?;
        keep_only(&globals.get("os")?, OS)?;
        globals.set("print", lua.create_function(|_, _: MultiValue| Ok(()))?)?;
        globals.set("require", lua.create_function(require)?)?;
        guard_protected_calls(&lua)?;
        guard_tables(&lua)?;
        strings::install(&lua)?;
        lua.set_app_data(Nesting(0));
        lua.set_memory_limit(MEMORY_LIMIT)?;
        lua.set_app_data(Deadline(Instant::now() + TIME_LIMIT));
        // Often, because one instruction may copy a string of megabytes.
        lua.set_hook(HookTriggers::new().every_nth_instruction(100), |lua, _| {
            in_time(lua).map(|()| VmState::Continue)
        })?;
        Ok(Self(lua))
    }

    pub fn lua(&self) -> &Lua {
        &self.0
    }

    /// Only text: Lua does not verify bytecode.
    pub fn compile(&self, source: &str) -> mlua::Result<Function> {
        let source = flotilla_api::codec::text(source.as_bytes()).map_err(mlua::Error::external)?;
        self.0.load(&*source).set_name("=script").set_mode(mlua::chunk::ChunkMode::Text).into_function()
    }
}

pub fn in_time(lua: &Lua) -> mlua::Result<()> {
    match lua.app_data_ref::<Deadline>() {
        Some(deadline) if Instant::now() >= deadline.0 || flotilla_api::effort::is_over() => {
            Err(Error::runtime(out_of_time()))
        }
        _ => Ok(()),
    }
}

/// Runs library code that may call back into the script.
pub fn nested<T>(lua: &Lua, call: impl FnOnce() -> mlua::Result<T>) -> mlua::Result<T> {
    let depth = lua.app_data_ref::<Nesting>().map_or(0, |nesting| nesting.0);
    if depth >= MAX_NESTING {
        return Err(Error::runtime(format!("stack overflow: pcall, gsub and sort may nest {MAX_NESTING} deep")));
    }
    lua.set_app_data(Nesting(depth + 1));
    let outcome = call();
    lua.set_app_data(Nesting(depth));
    outcome
}

pub fn out_of_time() -> String {
    format!("the script ran for more than {TIME_LIMIT:?}")
}

pub fn out_of_memory() -> String {
    format!("the script used more than {} MiB", MEMORY_LIMIT >> 20)
}

/// Replaces a library function with one that is given the original.
pub fn wrap(
    lua: &Lua,
    library: &Table,
    name: &str,
    wrapper: impl Fn(&Lua, &Function, MultiValue) -> mlua::Result<MultiValue> + Send + 'static,
) -> mlua::Result<()> {
    let original: Function = library.get(name)?;
    library.set(name, lua.create_function(move |lua, arguments| nested(lua, || wrapper(lua, &original, arguments)))?)
}

fn keep_only(library: &Table, names: &[&str]) -> mlua::Result<()> {
    let present: Vec<(String, Value)> = library.pairs().collect::<mlua::Result<_>>()?;
    present
        .into_iter()
        .filter(|(name, _)| !names.contains(&&**name))
        .try_for_each(|(name, _)| library.set(name, Value::Nil))
}

fn require(lua: &Lua, name: String) -> mlua::Result<Table> {
    match name.as_str() {
        "kube" => kube::library(lua),
        "math" | "os" | "string" | "table" => lua.globals().get(name),
        _ => Err(Error::runtime(format!("there is no module {name}: only kube can be required"))),
    }
}

/// A script may catch any error but the end of its time.
fn guard_protected_calls(lua: &Lua) -> mlua::Result<()> {
    let globals = lua.globals();
    wrap(lua, &globals, "pcall", |lua, pcall, arguments| {
        let results = pcall.call(arguments)?;
        in_time(lua).map(|()| results)
    })?;
    // Lua's own would run the handler with the clock's hook turned off.
    let pcall: Function = globals.get("pcall")?;
    let xpcall = move |lua: &Lua, (body, handler): (Value, Function)| {
        let results: MultiValue = pcall.call(body)?;
        match (results.front(), results.get(1)) {
            (Some(Value::Boolean(false)), error) => {
                (false, nested(lua, || handler.call::<Value>(error.cloned()))?).into_lua_multi(lua)
            }
            _ => Ok(results),
        }
    };
    globals.set("xpcall", lua.create_function(xpcall)?)
}

fn guard_tables(lua: &Lua) -> mlua::Result<()> {
    let library: Table = lua.globals().get("table")?;
    // These shift every slot from a position to the end, which in a sparse table may be billions.
    for (name, with_position) in [("insert", 3), ("remove", 2)] {
        wrap(lua, &library, name, move |lua, original, arguments| {
            if let (Some(Value::Table(list)), true) = (arguments.front(), arguments.len() >= with_position) {
                let position = lua.coerce_number(arguments[1].clone())?.unwrap_or(0.0);
                if position < 0.0 || position > f64::from(i32::MAX) || list.raw_len() > MEMORY_LIMIT / 16 {
                    return Err(Error::runtime(format!("table.{name}: the position is out of bounds")));
                }
            }
            in_time(lua)?;
            original.call(arguments)
        })?;
    }
    // With a comparison in Lua, the clock is read during the sort.
    wrap(lua, &library, "sort", |lua, sort, mut arguments| {
        let in_lua = match arguments.get(1) {
            None | Some(Value::Nil) => lua.load("local a, b = ... return a < b").into_function()?,
            Some(given) => lua.load("local less = ... return function(a, b) return (less(a, b)) end").call(given)?,
        };
        arguments.truncate(1);
        arguments.push_back(Value::Function(in_lua));
        sort.call(arguments)
    })
}
