//! The functions of Lua's `string` library that are replaced: to bound their time, or to behave as Karmada's Lua does.

use std::ops::Range;

use mlua::{Error, Function, IntoLuaMulti, Lua, LuaString, MultiValue, Result, Table, Value};

use super::pattern::{Capture, Matcher};
use super::sandbox::{MEMORY_LIMIT, in_time, nested, wrap};

pub fn install(lua: &Lua) -> Result<()> {
    let library: Table = lua.globals().get("string")?;
    library.set("dump", Value::Nil)?;
    library.set("find", lua.create_function(find)?)?;
    library.set("match", lua.create_function(first_match)?)?;
    library.set("gsub", lua.create_function(substitute)?)?;
    for name in ["gmatch", "gfind"] {
        library.set(name, lua.create_function(every_match)?)?;
    }
    wrap(lua, &library, "rep", |lua, repeat, arguments| {
        in_time(lua)?;
        // Nothing, two billion times over, never reaches the limit on memory.
        let is_empty = arguments.front().and_then(Value::as_string).is_some_and(|text| text.as_bytes().is_empty());
        if is_empty { "".into_lua_multi(lua) } else { repeat.call(arguments) }
    })?;
    // Karmada's takes nil and booleans for `%s`.
    wrap(lua, &library, "format", |lua, format, mut arguments| {
        for argument in arguments.iter_mut().filter(|argument| argument.is_nil() || argument.is_boolean()) {
            *argument = Value::String(lua.create_string(argument.to_string()?)?);
        }
        format.call(arguments)
    })
}

fn find(lua: &Lua, (text, pattern, from, plain): (LuaString, LuaString, Option<i64>, bool)) -> Result<MultiValue> {
    let (text, mut pattern) = (text.as_bytes(), pattern.as_bytes().to_vec());
    if plain || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let escaped = |byte: &u8| byte.is_ascii_punctuation().then_some(b'%').into_iter().chain([*byte]);
        pattern = pattern.iter().flat_map(escaped).collect();
    }
    let (anchored, mut matcher) = prepare(lua, &text, &pattern);
    let Some(found) = matcher.search(start(from, &text), anchored)? else { return Value::Nil.into_lua_multi(lua) };
    (found.start + 1, found.end, captures(lua, &matcher, None)?).into_lua_multi(lua)
}

fn first_match(lua: &Lua, (text, pattern, from): (LuaString, LuaString, Option<i64>)) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let (anchored, mut matcher) = prepare(lua, &text, &pattern);
    match matcher.search(start(from, &text), anchored)? {
        Some(found) => captures(lua, &matcher, Some(found)),
        None => Value::Nil.into_lua_multi(lua),
    }
}

fn every_match(lua: &Lua, (text, pattern): (LuaString, LuaString)) -> Result<Function> {
    let mut from = 0;
    lua.create_function_mut(move |lua, ()| {
        let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
        let mut matcher = Matcher::new(lua, &text, &pattern);
        let Some(found) = matcher.search(from, false)? else { return Ok(MultiValue::new()) };
        from = found.end + usize::from(found.is_empty());
        captures(lua, &matcher, Some(found))
    })
}

fn substitute(
    lua: &Lua,
    (text, pattern, with, most): (LuaString, LuaString, Value, Option<i64>),
) -> Result<(LuaString, i64)> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let (anchored, mut matcher) = prepare(lua, &text, &pattern);
    let most = most.unwrap_or(i64::MAX).min(if anchored { 1 } else { i64::MAX });
    let (mut output, mut copied, mut from, mut count) = (Output::default(), 0, 0, 0);
    while count < most
        && let Some(found) = matcher.search(from, anchored)?
    {
        in_time(lua)?;
        output.push(&text[copied..found.start])?;
        replacement(lua, &mut matcher, found.clone(), &with, &mut output)?;
        (copied, from, count) = (found.end, found.end + usize::from(found.is_empty()), count + 1);
    }
    output.push(&text[copied..])?;
    Ok((lua.create_string(output.0)?, count))
}

fn replacement(lua: &Lua, matcher: &mut Matcher, found: Range<usize>, with: &Value, output: &mut Output) -> Result<()> {
    let (whole, captured) = (&matcher.text[found.clone()], captures(lua, matcher, Some(found))?);
    let as_text = |value: Option<&Value>| {
        let text = value.map(|value| lua.coerce_string(value.clone())).transpose()?.flatten();
        text.ok_or_else(|| Error::runtime("string.gsub: a replacement is not a string, or names no capture"))
    };
    let chosen: Value = match with {
        Value::Function(function) => nested(lua, || function.call(captured))?,
        Value::Table(table) => table.get(captured.front())?,
        template => {
            let template = as_text(Some(template))?.as_bytes();
            let mut bytes = template.iter();
            while let Some(byte) = bytes.next() {
                matcher.spend(1)?;
                match (*byte == b'%').then(|| bytes.next()).flatten() {
                    Some(b'0') => output.push(whole)?,
                    Some(digit @ b'1'..=b'9') => {
                        output.push(&as_text(captured.get(usize::from(digit - b'1')))?.as_bytes())?
                    }
                    escaped => output.push(&[*escaped.unwrap_or(byte)])?,
                }
            }
            return Ok(());
        }
    };
    match chosen {
        Value::Nil | Value::Boolean(false) => output.push(whole),
        chosen => output.push(&as_text(Some(&chosen))?.as_bytes()),
    }
}

/// A string that is being built outside Lua's own count of memory.
#[derive(Default)]
struct Output(Vec<u8>);

impl Output {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        // Calls of gsub may nest, each with one of these.
        if self.0.len() + bytes.len() > MEMORY_LIMIT / 64 {
            return Err(Error::runtime("string.gsub may make at most 1 MiB"));
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// Also says whether the pattern is anchored.
fn prepare<'a>(lua: &'a Lua, text: &'a [u8], pattern: &'a [u8]) -> (bool, Matcher<'a>) {
    let unanchored = pattern.strip_prefix(b"^");
    (unanchored.is_some(), Matcher::new(lua, text, unanchored.unwrap_or(pattern)))
}

/// Lua counts from one, and from the end if negative.
fn start(from: Option<i64>, text: &[u8]) -> usize {
    let (from, length) = (from.unwrap_or(1), text.len() as i64);
    (if from < 0 { from + length } else { from - 1 }).clamp(0, length) as usize
}

/// The last match's captures, or `whole` if the pattern has none.
fn captures(lua: &Lua, matcher: &Matcher, whole: Option<Range<usize>>) -> Result<MultiValue> {
    let whole = whole.filter(|_| matcher.captures.is_empty()).map(Capture::Text);
    let value = |capture: &Capture| match capture {
        Capture::Text(range) => lua.create_string(&matcher.text[range.clone()]).map(Value::String),
        Capture::Position(at) => lua.pack(at + 1),
        Capture::Open(_) => Err(Error::runtime("the pattern leaves a capture open")),
    };
    matcher.captures.iter().chain(&whole).map(value).collect()
}
