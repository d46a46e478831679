//! An object's header, cut into messages that the library parses on demand.
//!
//! The library's own walk parses every attribute, so that one odd attribute hides its object. It also stops at 1,024
//! blocks, where h5py may add a block for each attribute, and it drops the bits of a type that tell bfloat16 from float16.

use std::collections::{HashSet, VecDeque};

use hdf5_reader::StorageBuffer;
use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::{self, HdfMessage, MSG_ATTRIBUTE, MSG_CONTINUATION, MSG_NIL};

use super::file::{Parsed, Structure, invalid};

const CHECKSUM_BYTES: usize = 4;
/// Among a message's flags: its body only says where the real one is.
const SHARED: u8 = 2;

pub(super) struct Header<'a> {
    structure: &'a Structure,
    address: u64,
    /// Without attributes.
    messages: Vec<Message>,
}

struct Message {
    kind: u16,
    is_shared: bool,
    body: Vec<u8>,
}

/// How messages are laid out in a header's blocks.
#[derive(Clone, Copy)]
enum Version {
    One,
    Two { has_creation_order: bool },
}

impl<'a> Header<'a> {
    pub fn read(structure: &'a Structure, address: u64) -> Parsed<Self> {
        let storage = structure.storage();
        let superblock = structure.superblock();
        let (version, first) = first_block(structure, address)?;
        let mut blocks = VecDeque::from([first]);
        let mut seen = HashSet::new();
        let mut room = storage.len();
        let mut messages = Vec::new();
        while let Some(block) = blocks.pop_front() {
            let mut cursor = Cursor::new(&block);
            while let Some(message) = version.next_message(&mut cursor)? {
                if message.kind == MSG_CONTINUATION {
                    let mut body = Cursor::new(&message.body);
                    let start = body.read_offset(superblock.offset_size)?;
                    let length = body.read_length(superblock.length_size)?;
                    let left = room.checked_sub(length).filter(|_| seen.insert(start));
                    room = left.ok_or_else(|| invalid("the blocks of its header overlap"))?;
                    blocks.push_back(version.continuation(&storage.read_range(start, length as usize)?)?);
                } else if ![MSG_NIL, MSG_ATTRIBUTE].contains(&message.kind) {
                    messages.push(message);
                }
            }
        }
        Ok(Self { structure, address, messages })
    }

    pub fn has(&self, kind: u16) -> bool {
        self.messages.iter().any(|message| message.kind == kind)
    }

    /// The first such message as it is stored, unless it is shared with other objects.
    pub fn stored(&self, kind: u16) -> Option<&[u8]> {
        let message = self.messages.iter().find(|message| message.kind == kind);
        message.filter(|message| !message.is_shared).map(|message| &message.body[..])
    }

    /// What `pick` makes of each message of this kind.
    pub fn all<T>(&self, kind: u16, pick: impl Fn(HdfMessage) -> Option<T>) -> Parsed<Vec<T>> {
        let superblock = self.structure.superblock();
        let mut picked = Vec::new();
        for Message { is_shared, body, .. } in self.messages.iter().filter(|message| message.kind == kind) {
            if *is_shared {
                let resolved = self.structure.get_or_parse_header(self.address)?;
                return Ok(resolved.messages.iter().cloned().filter_map(pick).collect());
            }
            let cursor = &mut Cursor::new(body);
            let parsed =
                messages::parse_message(kind, body.len(), cursor, superblock.offset_size, superblock.length_size)?;
            picked.extend(pick(parsed));
        }
        Ok(picked)
    }
}

/// The parsed contents of a header's first message of some kind, if it has one.
macro_rules! message {
    ($header:expr, $kind:ident, $variant:ident) => {
        $header
            .all(hdf5_reader::messages::$kind, |message| match message {
                hdf5_reader::messages::HdfMessage::$variant(contents) => Some(contents),
                _ => None,
            })
            .map(|all| all.into_iter().next())
    };
}
pub(super) use message;

/// The header's version, and the messages that follow its prefix.
fn first_block(structure: &Structure, address: u64) -> Parsed<(Version, Vec<u8>)> {
    const LONGEST_PREFIX: u64 = 34;
    let storage = structure.storage();
    let start = storage.read_range(address, storage.len().saturating_sub(address).min(LONGEST_PREFIX) as usize)?;
    let mut prefix = Cursor::new(&start);
    match *start {
        [1, ..] => {
            prefix.skip(8)?;
            let length = prefix.read_u32_le()?;
            Ok((Version::One, storage.read_range(address + 16, length as usize)?.to_vec()))
        }
        [b'O', b'H', b'D', b'R', 2, flags, ..] => {
            let times = if flags & 0x20 != 0 { 16 } else { 0 };
            let attribute_limits = if flags & 0x10 != 0 { 4 } else { 0 };
            prefix.skip(6 + times + attribute_limits)?;
            let length = prefix.read_uvar(1 << (flags & 3))? as usize;
            let skipped = prefix.position() as usize;
            let block = storage.read_range(address, length.saturating_add(skipped + CHECKSUM_BYTES))?;
            Ok((Version::Two { has_creation_order: flags & 4 != 0 }, verified(&block)?[skipped..].to_vec()))
        }
        _ => Err(invalid("its header is damaged")),
    }
}

/// The block without its checksum.
fn verified(block: &[u8]) -> Parsed<&[u8]> {
    let parts = block.split_last_chunk::<CHECKSUM_BYTES>();
    let sound = parts.filter(|(bytes, checksum)| jenkins_lookup3(bytes) == u32::from_le_bytes(**checksum));
    sound.map(|(bytes, _)| bytes).ok_or_else(|| invalid("its header fails its checksum"))
}

impl Version {
    /// The messages of a later block.
    fn continuation(self, block: &StorageBuffer) -> Parsed<Vec<u8>> {
        let messages = match self {
            Self::One => Some(&block[..]),
            Self::Two { .. } => verified(block)?.strip_prefix(b"OCHK"),
        };
        messages.map(Vec::from).ok_or_else(|| invalid("its header is damaged"))
    }

    /// Nothing, once only padding is left.
    fn next_message(self, block: &mut Cursor) -> Parsed<Option<Message>> {
        let (kind_bytes, spare_bytes) = match self {
            Self::One => (2, 3),
            Self::Two { has_creation_order } => (1, if has_creation_order { 2 } else { 0 }),
        };
        if block.remaining() < (kind_bytes + 3 + spare_bytes) as u64 {
            return Ok(None);
        }
        let kind = block.read_uvar(kind_bytes)? as u16;
        let length = block.read_u16_le()?;
        let flags = block.read_u8()?;
        block.skip(spare_bytes)?;
        Ok(Some(Message { kind, is_shared: flags & SHARED != 0, body: block.read_bytes(length.into())?.into() }))
    }
}
