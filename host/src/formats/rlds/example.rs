//! A `tf.train.Example`: a map from keys to lists of strings or numbers.

use std::ops::Range;

use super::window::Window;
use super::wire::WireType;
use crate::Result;

pub(super) const FLOAT_BYTES: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListKind {
    Strings,
    Floats,
    Varints,
}

/// An entry's value.
#[derive(Clone)]
pub(super) struct List {
    kind: ListKind,
    pub bytes: Range<u64>,
}

/// What a walk through a list has found.
pub(super) struct Walk {
    pub values: u64,
    /// Where its numbers are, if they are packed in one run, as TensorFlow writes them.
    pub run: Option<Range<u64>>,
}

/// The list of each key in a record, or nothing where it lacks the key. The other entries are skipped by their lengths.
pub(super) fn find_lists(window: &mut Window, mut record: Range<u64>, keys: &[&str]) -> Result<Vec<Option<List>>> {
    let mut lists = vec![None; keys.len()];
    let mut unseen = Vec::from_iter(0..keys.len());
    while let Some(mut map) = window.take_repeated(&mut record)? {
        while let Some(entry) = window.take_repeated(&mut map.value)? {
            let (key, feature) = key_and_feature(window, entry.value)?;
            if unseen.iter().all(|&position| keys[position].len() as u64 != key.end - key.start) {
                continue;
            }
            let key = window.get(key)?;
            if let Some(found) = unseen.iter().position(|&position| keys[position].as_bytes() == key) {
                lists[unseen.swap_remove(found)] = Some(list_of(window, feature)?);
            }
            if unseen.is_empty() {
                return Ok(lists);
            }
        }
    }
    Ok(lists)
}

/// They may come in either order.
fn key_and_feature(window: &mut Window, mut entry: Range<u64>) -> Result<(Range<u64>, Range<u64>)> {
    let (mut key, mut feature) = (0..0, 0..0);
    while let Some(member) = window.take_member(&mut entry)? {
        match member.number {
            1 => key = member.value,
            2 => feature = member.value,
            _ => {}
        }
    }
    Ok((key, feature))
}

fn list_of(window: &mut Window, mut feature: Range<u64>) -> Result<List> {
    let mut list = List::EMPTY;
    while let Some(member) = window.take_member(&mut feature)? {
        let kind = match member.number {
            1 => ListKind::Strings,
            2 => ListKind::Floats,
            3 => ListKind::Varints,
            _ => continue,
        };
        list = List { kind, bytes: member.value };
    }
    Ok(list)
}

impl List {
    pub const EMPTY: Self = Self { kind: ListKind::Strings, bytes: 0..0 };

    /// An empty list need not say what it is of.
    pub fn is_of(&self, kind: ListKind) -> bool {
        self.kind == kind || self.bytes.is_empty()
    }

    /// Passes `visit` the position at which each string or varint begins. Floats are only counted, and never read.
    pub fn walk(&self, window: &mut Window, mut visit: impl FnMut(u64)) -> Result<Walk> {
        let mut rest = self.bytes.clone();
        let mut walk = Walk { values: 0, run: None };
        let mut is_first = true;
        while let Some(member) = window.take_repeated(&mut rest)? {
            let length = member.value.end - member.value.start;
            walk.values += match (self.kind, member.wire_type) {
                (ListKind::Strings, WireType::Delimited) => {
                    visit(member.start);
                    1
                }
                (ListKind::Floats, WireType::Delimited | WireType::Fixed32) if length % FLOAT_BYTES == 0 => {
                    length / FLOAT_BYTES
                }
                (ListKind::Varints, WireType::Delimited | WireType::Varint) => {
                    walk_varints(window, member.value.clone(), &mut visit)?
                }
                _ => return Err(window.malformed()),
            };
            walk.run = is_first.then_some(member.value);
            is_first = false;
        }
        Ok(walk)
    }
}

/// Returns their count.
fn walk_varints(window: &mut Window, run: Range<u64>, visit: &mut impl FnMut(u64)) -> Result<u64> {
    let mut count = 0;
    let mut start = run.start;
    window.visit_pieces(run.clone(), |first, piece| {
        for (last, _) in (first..).zip(piece).filter(|(_, byte)| **byte & 0x80 == 0) {
            visit(start);
            count += 1;
            start = last + 1;
        }
    })?;
    if start == run.end { Ok(count) } else { Err(window.malformed()) }
}

/// Passes `visit` the value of each member in a stretch of a list: a string, or one or more numbers.
pub(super) fn read_values(
    window: &mut Window,
    mut stretch: Range<u64>,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    // One read serves them all.
    window.get(stretch.clone())?;
    while let Some(member) = window.take_repeated(&mut stretch)? {
        visit(window.get(member.value)?)?;
    }
    Ok(())
}
