//! From each recording's arrays to the dataset's fields.

use std::collections::BTreeMap;

use epifeed_core::{Dtype, Episode, Field, FieldKind};

use super::array::Array;
use super::element::Element;
use super::file::Hdf5File;
use super::recordings::Recording;
use crate::codecs::image::Image;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::{Error, Result};

/// What the rows of the arrays of one name hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    Numbers,
    /// Each row is a picture's file. A deep one is depth, which would be lost as 8-bit colour.
    Files {
        are_deep: bool,
    },
    Text,
}

impl Contents {
    /// Goes by a few first rows, as a damaged picture should not hide what the others are.
    pub fn probe(name: &str, recordings: &[Recording], context: &Context) -> Result<Self> {
        let arrays = recordings.iter().filter_map(|recording| Some((recording, recording.array(name)?)));
        let telling = arrays.filter(|(_, array)| (holds_files(array) || holds_strings(array)) && array.rows() > 0);
        let mut contents = Self::Numbers;
        for (recording, array) in telling.take(3) {
            let first = Hdf5File::open(&recording.file, context)
                .and_then(|file| array.contents(&file, &array.read_start(&file, 1)?));
            let Ok(first) = first.unless_outage()? else { continue };
            if holds_files(array) && Image::is_file(&first) {
                let is_deep = |image: Image| (image.dtype, image.size[2]) == (Dtype::Uint16, 1);
                return Ok(Self::Files { are_deep: first[0] == 0x89 && Image::decode(&first).is_ok_and(is_deep) });
            }
            if holds_strings(array) && str::from_utf8(&first).is_ok() {
                contents = Self::Text;
            }
        }
        Ok(contents)
    }
}

/// Whether a row could be a picture's file.
///
/// Files are stored as values of variable length, as fixed strings or as padded uint8. Their EXIF turn is not applied.
fn holds_files(array: &Array) -> bool {
    matches!(
        (&array.element, &array.shape[..]),
        (Element::Variable { .. } | Element::Fixed { bytes: 64.., .. }, [_])
            | (Element::Number { dtype: Dtype::Uint8, .. }, [_, 64..=u64::MAX])
    )
}

fn holds_strings(array: &Array) -> bool {
    array.element.is_string() && matches!(array.shape[..], [_] | [_, 1])
}

/// Whether it holds pictures with their channels first.
pub(super) fn is_planar(name: &str, array: &Array) -> bool {
    // SPiRL takes `images` with 3 on this axis as planar, whatever their width.
    array.element.dtype() == Some(Dtype::Uint8)
        && matches!(array.shape[..], [_, 3, _, width] if width > 4 || name == "images")
}

pub(super) struct Column {
    pub field: Field,
    pub contents: Contents,
    /// The recordings whose array does not fit the field, by position.
    pub misfits: Vec<(usize, Error)>,
}

/// A recording that has an array of the column's name.
struct Holder<'a> {
    position: usize,
    recording: &'a Recording,
    array: &'a Array,
    /// It is among those that decide what the field is.
    votes: bool,
}

impl Holder<'_> {
    fn has_final_row(&self) -> bool {
        !self.recording.is_flat() && self.array.rows().checked_sub(1) == Some(self.recording.steps)
    }

    /// The field that its array would be, or why it is none.
    fn describe(&self, name: &str, contents: Contents, may_have_final_row: bool) -> std::result::Result<Field, String> {
        let Self { recording, array, .. } = self;
        let steps = recording.steps;
        if let Element::Unreadable(cause) = &array.element {
            return Err(cause.clone());
        }
        let least_rows = if recording.is_flat() { steps } else { steps.saturating_sub(1) };
        let has_steps = (least_rows..=steps).contains(&array.rows()) || (may_have_final_row && self.has_final_row());
        if array.shape.is_empty() || !has_steps {
            return Err(format!("has the shape {:?}, not a row for each of {steps} steps", array.shape));
        }
        match (contents, array.element.dtype(), &array.shape[1..]) {
            (Contents::Files { are_deep }, ..) if holds_files(array) => {
                let (dtype, channels) = if are_deep { (Dtype::Uint16, 1) } else { (Dtype::Uint8, 3) };
                Ok(Field::new(name, dtype, &[0, 0, channels], FieldKind::Picture))
            }
            (Contents::Text, ..) if holds_strings(array) => Ok(Field::new(name, Dtype::Text, &[], FieldKind::Array)),
            (Contents::Numbers, Some(dtype), &[channels, height, width]) if is_planar(name, array) => {
                Ok(Field::stored_array(name, dtype, &[height, width, channels]))
            }
            (Contents::Numbers, Some(dtype), shape) => Ok(Field::stored_array(name, dtype, shape)),
            _ => Err("holds neither numbers, text nor pictures".into()),
        }
    }
}

/// Pictures may differ in size, and numbers in type.
fn agrees(field: &Field, own: &Field) -> bool {
    match field.kind {
        FieldKind::Picture => own.kind == field.kind && (own.dtype, own.shape[2]) == (field.dtype, field.shape[2]),
        _ => own.shape == field.shape,
    }
}

/// The first of those that most others agree with.
fn commonest<'a>(fields: impl Iterator<Item = &'a Field>) -> Option<Field> {
    let mut counts = BTreeMap::new();
    for (position, field) in fields.enumerate() {
        let is_picture = field.kind == FieldKind::Picture;
        let likeness = if is_picture { (field.dtype.name(), &field.shape[2..]) } else { ("", &field.shape[..]) };
        counts.entry(likeness).or_insert((0usize, std::cmp::Reverse(position), field)).0 += 1;
    }
    counts.into_values().max_by_key(|&(count, earliness, _)| (count, earliness)).map(|(.., field)| field.clone())
}

/// The field is what most of the recordings that `are_wanted` hold. Fails if most of those do not fit it.
///
/// Where episodes differ in type, the field gets one that holds all of their values, and a 64-bit integer that it
/// cannot hold is an error when it is read. An array with neither a row a step, one more nor one fewer does not fit.
///
/// A field has a final row only if every episode that fits has one, and no file is cut by flags or the like. Filters
/// and statistics pass over that row, unless they are of relative values in a window.
pub(super) fn column(
    name: &str,
    contents: Contents,
    recordings: &[Recording],
    are_wanted: &[bool],
    episodes: &[Episode],
) -> Result<Column> {
    let holders = recordings.iter().zip(are_wanted).enumerate().filter_map(|(position, (recording, &votes))| {
        Some(Holder { position, recording, array: recording.array(name)?, votes })
    });
    let mut holders = Vec::from_iter(holders);
    if !holders.iter().any(|holder| holder.votes) {
        holders.iter_mut().for_each(|holder| holder.votes = true);
    }
    let voters = || holders.iter().filter(|holder| holder.votes);
    let may_have_final_row = 2 * voters().filter(|holder| holder.has_final_row()).count() > voters().count();
    let described = Vec::from_iter(holders.iter().map(|holder| holder.describe(name, contents, may_have_final_row)));
    let of_voters = holders.iter().zip(&described).filter(|(holder, _)| holder.votes);
    let mut field = commonest(of_voters.filter_map(|(_, own)| own.as_ref().ok()));

    let mut misfits = Vec::new();
    let mut has_final_row = may_have_final_row && !recordings.iter().any(Recording::is_flat);
    for (holder, own) in holders.iter().zip(described) {
        let cause = match (own, &mut field) {
            (Ok(own), Some(field)) if agrees(field, &own) => {
                field.dtype = field.dtype.promote(own.dtype);
                has_final_row &= holder.has_final_row();
                continue;
            }
            (Ok(own), Some(field)) => {
                format!("is {} {:?}, where others are {} {:?}", own.dtype, own.shape, field.dtype, field.shape)
            }
            (Ok(_), None) => continue,
            (Err(cause), _) => cause,
        };
        let remedy = "leave it or its episode out of the recipe";
        misfits.push((holder, Error::data(&*holder.recording.file, format!("{:?} {cause}", holder.array.key), remedy)));
    }
    let mut against = misfits.iter().filter(|(holder, _)| holder.votes);
    let Some(mut field) = field.filter(|_| 2 * against.clone().count() <= voters().count()) else {
        return Err(against.next().expect("most voters are against it").1.clone());
    };
    let misfits = Vec::from_iter(misfits.into_iter().map(|(holder, error)| (holder.position, error)));
    field.has_final_row = has_final_row;
    field.lengths = lengths(name, recordings, &misfits, episodes);
    Ok(Column { field, contents, misfits })
}

/// [`Field::lengths`]. A recording that is refused counts as whole, so that only its own error is heard.
fn lengths(name: &str, recordings: &[Recording], misfits: &[(usize, Error)], episodes: &[Episode]) -> Vec<u64> {
    let mut lengths = Vec::new();
    for (position, recording) in recordings.iter().enumerate() {
        let is_refused = recording.arrays.is_err() || misfits.binary_search_by_key(&position, |(at, _)| *at).is_ok();
        let rows = if is_refused { u64::MAX } else { recording.array(name).map_or(0, Array::rows) };
        lengths.extend(episodes[recording.episodes.clone()].iter().map(|episode| episode.steps.min(rows)));
    }
    let is_whole = lengths.iter().eq(episodes.iter().map(|episode| &episode.steps));
    if is_whole { Vec::new() } else { lengths }
}
