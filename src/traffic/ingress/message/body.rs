//! Finds the data in a body as it arrives, and where it ends. Chunk extensions and trailers are dropped.

use super::Refusal;
use super::fields::number;

const MAX_LINE_BYTES: usize = 4096;
const BAD_CHUNK: Refusal = Refusal::bad("the chunks of the body are malformed");

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
}

impl Body {
    pub const DONE: Self = Self::Length(0);

    /// How much of `input` it has taken, and the data in that, which may be empty. `None` if it needs more, or is done.
    pub fn step<'a>(&mut self, input: &'a [u8]) -> Result<Option<(usize, &'a [u8])>, Refusal> {
        if input.is_empty() || *self == Self::DONE {
            return Ok(None);
        }
        let data = match *self {
            Self::UntilClose => input,
            Self::Length(left) | Self::Chunk(left) => {
                let size = left.min(input.len() as u64);
                *self = match *self {
                    Self::Length(_) => Self::Length(left - size),
                    _ if left == size => Self::ChunkEnd,
                    _ => Self::Chunk(left - size),
                };
                &input[..size as usize]
            }
            Self::ChunkSize | Self::ChunkEnd | Self::Trailer => {
                let Some(line) = line(input)? else { return Ok(None) };
                *self = self.after(line).ok_or(BAD_CHUNK)?;
                return Ok(Some((line.len() + 2, &[])));
            }
        };
        Ok(Some((data.len(), data)))
    }

    fn after(self, line: &[u8]) -> Option<Self> {
        match self {
            Self::ChunkSize => match number(line.split(|byte| *byte == b';').next()?.trim_ascii_end(), 16)? {
                0 => Some(Self::Trailer),
                size => Some(Self::Chunk(size)),
            },
            Self::Trailer if line.is_empty() => Some(Self::DONE),
            Self::Trailer => line.contains(&b':').then_some(Self::Trailer),
            _ => line.is_empty().then_some(Self::ChunkSize),
        }
    }
}

/// Only CRLF ends a line, and neither half of it may appear alone.
fn line(input: &[u8]) -> Result<Option<&[u8]>, Refusal> {
    match input.iter().take(MAX_LINE_BYTES).position(|byte| matches!(byte, b'\r' | b'\n')) {
        Some(end) if input[end..].starts_with(b"\r\n") => Ok(Some(&input[..end])),
        Some(end) if input[end..] == *b"\r" => Ok(None),
        None if input.len() < MAX_LINE_BYTES => Ok(None),
        _ => Err(BAD_CHUNK),
    }
}
