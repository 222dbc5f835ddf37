//! Protobuf's numbered fields, with no knowledge of what they mean. Generated code would need Kubernetes' proto files.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    Bytes(&'a [u8]),
}

/// Takes the next field off the front of a message. `None` means that the message is damaged.
pub(super) fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Wire<'a>)> {
    let (number, wire_type) = decode_key(rest).ok()?;
    let wire = match wire_type {
        WireType::Varint => Wire::Varint(decode_varint(rest).ok()?),
        WireType::SixtyFourBit => Wire::Fixed64(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Wire::Fixed32)?,
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Wire::Bytes(rest.split_off(..length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, wire))
}

/// A message that is being written.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    /// Adds a string, bytes or an inner message.
    pub fn with(mut self, number: u32, content: impl AsRef<[u8]>) -> Self {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(content.as_ref().len() as u64, &mut self.0);
        self.0.extend(content.as_ref());
        self
    }

    /// Adds a repeated or optional field.
    pub fn with_each(self, number: u32, contents: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        contents.into_iter().fold(self, |message, content| message.with(number, content))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
