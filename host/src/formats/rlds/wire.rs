//! Protobuf's wire format. Its libraries decode a whole message from memory, and here most of one must be skipped.

use std::ops::Range;

use super::window::Window;
use crate::{Error, Result};

const MAX_VARINT_BYTES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WireType {
    Varint,
    Fixed32,
    Fixed64,
    /// A string, a message, or a run of packed numbers.
    Delimited,
}

/// One field of a message.
pub(super) struct Member {
    pub number: u64,
    pub wire_type: WireType,
    /// Of its tag.
    pub start: u64,
    pub value: Range<u64>,
}

pub(super) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(MAX_VARINT_BYTES).position(|byte| byte & 0x80 == 0)?;
    let own = bytes.split_off(..=last)?;
    Some(own.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

impl Member {
    /// `head` is the start of `message`.
    fn parse(head: &[u8], message: &Range<u64>) -> Option<Self> {
        let mut rest = head;
        let tag = take_varint(&mut rest)?;
        let (wire_type, length) = match tag & 7 {
            0 => (WireType::Varint, rest.iter().position(|byte| byte & 0x80 == 0)? as u64 + 1),
            1 => (WireType::Fixed64, 8),
            2 => (WireType::Delimited, take_varint(&mut rest)?),
            5 => (WireType::Fixed32, 4),
            _ => return None,
        };
        let start = message.start + (head.len() - rest.len()) as u64;
        let end = start.checked_add(length).filter(|&end| end <= message.end)?;
        // No field has the number 0, so a stretch of zeros ends here at once.
        (tag >> 3 > 0).then_some(Self { number: tag >> 3, wire_type, start: message.start, value: start..end })
    }
}

impl Window<'_> {
    /// Takes the first member off a message, without reading its value.
    pub fn take_member(&mut self, message: &mut Range<u64>) -> Result<Option<Member>> {
        if message.is_empty() {
            return Ok(None);
        }
        let head = self.get(message.start..message.end.min(message.start + 2 * MAX_VARINT_BYTES as u64))?;
        let member = Member::parse(head, message).ok_or_else(|| self.malformed())?;
        message.start = member.value.end;
        Ok(Some(member))
    }

    /// As [`Self::take_member`], passing over all but the first field, which is the repeated one of each list and map.
    pub fn take_repeated(&mut self, message: &mut Range<u64>) -> Result<Option<Member>> {
        loop {
            match self.take_member(message)? {
                Some(member) if member.number != 1 => {}
                found => return Ok(found),
            }
        }
    }

    pub fn malformed(&self) -> Error {
        self.damaged("the record is not a well-formed tf.train.Example")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_number_takes_ten_bytes_and_none_takes_more() {
        let mut bytes = &[0xac, 0x02, 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01, 0x80][..];
        assert_eq!([(); 3].map(|()| take_varint(&mut bytes)), [Some(300), Some(-2i64 as u64), None]);
        assert_eq!(take_varint(&mut &[[0x80; 10], [0; 10]].concat()[..]), None);
    }
}
