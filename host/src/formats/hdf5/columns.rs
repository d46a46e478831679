//! From each episode's arrays to the dataset's fields.

use epifeed_core::{Dtype, Field, FieldKind};

use super::Episode;
use super::array::{Array, Element};
use super::file::Hdf5File;
use crate::codecs::image::Image;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::{Error, Result};

/// How an array's rows become a field's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    /// Pictures with their channels first.
    Planar,
    /// Each row is a JPEG or PNG file.
    Encoded,
}

impl Form {
    pub fn of(name: &str, array: &Array, encoded: bool) -> Self {
        match (array.element, &array.shape[..]) {
            _ if encoded => Self::Encoded,
            // SPiRL takes `images` with 3 on this axis as planar, whatever their width.
            (Element::Number { dtype: Dtype::Uint8, .. }, &[_, 3, _, width]) if width > 4 || name == "images" => {
                Self::Planar
            }
            _ => Self::Plain,
        }
    }
}

/// Whether a row could be a picture's file.
fn holds_files(array: &Array) -> bool {
    matches!(
        (array.element, &array.shape[..]),
        (Element::Variable(_) | Element::Fixed(64..), [_])
            | (Element::Number { dtype: Dtype::Uint8, .. }, [_, 64..=u64::MAX])
    )
}

/// The field that one array would be, or why it is none.
fn describe(name: &str, array: &Array, steps: u64, encoded: bool) -> std::result::Result<Field, String> {
    if array.shape.is_empty() || !(steps.saturating_sub(1)..=steps).contains(&array.rows()) {
        return Err(format!("has the shape {:?}, not a row for each of {steps} steps", array.shape));
    }
    match (array.element, Form::of(name, array, encoded), &array.shape[1..]) {
        (Element::Unreadable, ..) => {
            let cause = "is stored in a way that epifeed cannot read, such as HDF5 2.0's layout of chunks";
            Err(format!("{cause}; `h5repack --high=2` rewrites that"))
        }
        (_, Form::Encoded, _) if holds_files(array) => {
            Ok(Field::new(name, Dtype::Uint8, &[0, 0, 3], FieldKind::Picture))
        }
        (_, Form::Planar, &[channels, height, width]) => {
            Ok(Field::stored_array(name, Dtype::Uint8, &[height, width, channels]))
        }
        (Element::Number { dtype, .. }, Form::Plain, shape) => Ok(Field::stored_array(name, dtype, shape)),
        _ => Err("holds neither numbers nor pictures".into()),
    }
}

pub(super) struct Column {
    pub field: Field,
    pub encoded: bool,
    /// The episodes whose array does not fit the field, by position.
    pub misfits: Vec<(usize, Error)>,
}

/// The first of an array's rows that is a picture's file. A damaged first picture should not hide what the others are.
pub(super) fn first_picture_file(name: &str, episodes: &[Episode], context: &Context) -> Result<Option<Vec<u8>>> {
    let arrays = episodes.iter().filter_map(|episode| Some((episode, episode.array(name)?)));
    for (episode, array) in arrays.filter(|(_, array)| holds_files(array) && array.rows() > 0).take(3) {
        let first = Hdf5File::open(&episode.file, context).and_then(|file| {
            let row = array.read(&file, array.chunks(&file)?.as_ref(), 0..1, context)?;
            if let Element::Variable(base) = array.element { file.heap_object(&array.key, base, &row) } else { Ok(row) }
        });
        if let Some(file) = first.unless_outage()?.ok().filter(|first| Image::is_file(first)) {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Fails if the array is no field in most of the episodes that have it.
pub(super) fn column(name: &str, episodes: &[Episode], first_file: Option<Vec<u8>>) -> Result<Column> {
    let holders = || episodes.iter().enumerate().filter_map(|(at, episode)| Some((at, episode, episode.array(name)?)));
    let encoded = first_file.is_some();

    let mut field = None::<Field>;
    let mut misfits = Vec::new();
    for (position, episode, array) in holders() {
        let fits = describe(name, array, episode.steps, encoded).and_then(|own| {
            let field = field.get_or_insert_with(|| own.clone());
            let agrees = match field.kind {
                FieldKind::Picture => {
                    own.kind == field.kind && (own.dtype, own.shape[2]) == (field.dtype, field.shape[2])
                }
                _ => own.shape == field.shape,
            };
            if !agrees {
                return Err(format!(
                    "is {} {:?}, where others are {} {:?}",
                    own.dtype, own.shape, field.dtype, field.shape
                ));
            }
            field.dtype = field.dtype.promote(own.dtype);
            Ok(())
        });
        if let Err(cause) = fits {
            let remedy = "leave it or its episode out of the recipe";
            misfits.push((position, Error::data(&*episode.file, format!("{:?} {cause}", array.key), remedy)));
        }
    }
    let Some(mut field) = field.filter(|_| 2 * misfits.len() <= holders().count()) else {
        return Err(misfits.swap_remove(0).1);
    };
    // Depth, which would be lost as 8-bit colour.
    let is_deep = |file: &Vec<u8>| {
        file[0] == 0x89 && Image::decode(file).is_ok_and(|image| (image.dtype, image.size[2]) == (Dtype::Uint16, 1))
    };
    if first_file.as_ref().is_some_and(is_deep) {
        field.dtype = Dtype::Uint16;
        field.shape[2] = 1;
    }
    // An episode that is refused counts as whole, so that only its own error is heard.
    let rows = episodes.iter().enumerate().map(|(position, episode)| match episode.array(name) {
        _ if episode.arrays.is_err() || misfits.binary_search_by_key(&position, |(at, _)| *at).is_ok() => episode.steps,
        array => array.map_or(0, Array::rows),
    });
    field.lengths = rows.collect();
    if field.lengths.iter().eq(episodes.iter().map(|episode| &episode.steps)) {
        field.lengths = Vec::new();
    }
    Ok(Column { field, encoded, misfits })
}
