//! Lua 5.1's patterns. Its own matcher cannot be interrupted and recurses without limit, so one pattern could hang or
//! crash the process. This one reads the clock and counts its depth.

use std::ops::Range;

use mlua::{Error, Lua, Result};

use super::sandbox::in_time;

const MAX_DEPTH: usize = 200;
const MAX_CAPTURES: usize = 32;
const STEPS_BETWEEN_CLOCKS: usize = 1 << 14;

#[derive(Clone)]
pub enum Capture {
    Open(usize),
    Text(Range<usize>),
    Position(usize),
}

pub struct Matcher<'a> {
    lua: &'a Lua,
    pub text: &'a [u8],
    pattern: &'a [u8],
    /// Those of the last match.
    pub captures: Vec<Capture>,
    steps: usize,
}

impl<'a> Matcher<'a> {
    /// `pattern` is without its leading `^`.
    pub fn new(lua: &'a Lua, text: &'a [u8], pattern: &'a [u8]) -> Self {
        Self { lua, text, pattern, captures: Vec::new(), steps: 0 }
    }

    /// The first match at or after `from`, or only at it.
    pub fn search(&mut self, from: usize, anchored: bool) -> Result<Option<Range<usize>>> {
        for start in (from..=self.text.len()).take(if anchored { 1 } else { usize::MAX }) {
            self.captures.clear();
            if let Some(end) = self.rest(start, self.pattern, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// Where `pattern` ends, if it matches at `at`.
    fn rest(&mut self, mut at: usize, mut pattern: &'a [u8], depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH || self.captures.len() > MAX_CAPTURES {
            return Err(Error::runtime("the pattern is too complex"));
        }
        loop {
            self.spend(1)?;
            let (length, after) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', after @ ..] => return self.capture(Capture::Position(at), at, after, depth),
                [b'(', after @ ..] => return self.capture(Capture::Open(at), at, after, depth),
                [b')', after @ ..] => return self.close(at, after, depth),
                [b'%', b'b', open, close, after @ ..] => (self.balanced(at, *open, *close)?, after),
                [b'%', b'f', set @ ..] => {
                    let (set, after) = split_item(set)?;
                    self.spend(set.len())?;
                    let holds =
                        |index: Option<usize>| accepts(set, *index.and_then(|at| self.text.get(at)).unwrap_or(&0));
                    ((!holds(at.checked_sub(1)) && holds(Some(at))).then_some(0), after)
                }
                [b'%', digit @ b'0'..=b'9', after @ ..] => (self.repeated(at, *digit)?, after),
                _ => match split_item(pattern)? {
                    (item, [quantifier @ (b'?' | b'*' | b'+' | b'-'), after @ ..]) => {
                        return self.several(at, item, *quantifier, after, depth);
                    }
                    (item, after) => (self.one(at, item)?.then_some(1), after),
                },
            };
            let Some(length) = length else { return Ok(None) };
            (at, pattern) = (at + length, after);
        }
    }

    fn several(
        &mut self,
        at: usize,
        item: &[u8],
        quantifier: u8,
        after: &'a [u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut count = 0;
        if quantifier == b'-' {
            loop {
                let end = self.rest(at + count, after, depth + 1)?;
                if end.is_some() || !self.one(at + count, item)? {
                    return Ok(end);
                }
                count += 1;
            }
        }
        while (quantifier != b'?' || count == 0) && self.one(at + count, item)? {
            count += 1;
        }
        for taken in (usize::from(quantifier == b'+')..=count).rev() {
            if let Some(end) = self.rest(at + taken, after, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn one(&mut self, at: usize, item: &[u8]) -> Result<bool> {
        self.spend(item.len())?;
        Ok(self.text.get(at).is_some_and(|byte| accepts(item, *byte)))
    }

    fn capture(&mut self, capture: Capture, at: usize, after: &'a [u8], depth: usize) -> Result<Option<usize>> {
        self.captures.push(capture);
        let end = self.rest(at, after, depth + 1)?;
        self.captures.truncate(self.captures.len() - usize::from(end.is_none()));
        Ok(end)
    }

    fn close(&mut self, at: usize, after: &'a [u8], depth: usize) -> Result<Option<usize>> {
        let open = self.captures.iter().enumerate().rev().find_map(|(index, capture)| match capture {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = open.ok_or_else(|| Error::runtime("the pattern closes a capture that is not open"))?;
        self.captures[index] = Capture::Text(start..at);
        let end = self.rest(at, after, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// The length of what `%b` matches.
    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        let Some(inside) = self.text[at..].strip_prefix(&[open]) else { return Ok(None) };
        let mut level = 1;
        let closing = inside.iter().position(|byte| {
            level += if *byte == close { -1 } else { i64::from(*byte == open) };
            level == 0
        });
        self.spend(closing.unwrap_or(inside.len()))?;
        Ok(closing.map(|index| index + 2))
    }

    /// The length of what `%1` to `%9` matches.
    fn repeated(&mut self, at: usize, digit: u8) -> Result<Option<usize>> {
        let earlier = match self.captures.get(usize::from(digit.wrapping_sub(b'1'))).cloned() {
            Some(Capture::Text(earlier)) => earlier,
            Some(Capture::Position(_)) => return Ok(None),
            _ => return Err(Error::runtime("the pattern refers to a capture that it does not have")),
        };
        self.spend(earlier.len())?;
        Ok(self.text[at..].starts_with(&self.text[earlier.clone()]).then_some(earlier.len()))
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps < STEPS_BETWEEN_CLOCKS {
            return Ok(());
        }
        self.steps = 0;
        in_time(self.lua)
    }
}

/// Splits off what matches one byte: itself, a `%` class or a `[` set.
fn split_item(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%', ..] => 2,
        [b'[', inside @ ..] => {
            // The first member may be a `]`.
            let mut index = if inside.starts_with(b"^") { 2 } else { 1 };
            loop {
                index += if pattern.get(index) == Some(&b'%') { 2 } else { 1 };
                if pattern.get(index).is_none_or(|byte| *byte == b']') {
                    break index + 1;
                }
            }
        }
        _ => 1,
    };
    pattern.split_at_checked(length).ok_or_else(|| Error::runtime("the pattern ends in a % or lacks a ]"))
}

fn accepts(item: &[u8], byte: u8) -> bool {
    match item {
        [b'.'] => true,
        [b'%', class] => in_class(*class, byte),
        [b'[', b'^', members @ .., b']'] => !in_set(members, byte),
        [b'[', members @ .., b']'] => in_set(members, byte),
        _ => item == [byte],
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match members {
            [] => return false,
            [b'%', class, rest @ ..] => (in_class(*class, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [one, rest @ ..] => (*one == byte, rest),
        };
        if found {
            return true;
        }
        members = rest;
    }
}

fn in_class(class: u8, byte: u8) -> bool {
    let member = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    member != class.is_ascii_uppercase()
}
