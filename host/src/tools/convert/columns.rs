//! Which arrays a conversion writes, and where the rows of each come from.

use std::collections::HashMap;

use epifeed_core::recipe::{FieldRecipe, Fit, Names, ResizeFilter};
use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind, Recipe, Sampler};

use super::Settings;
use crate::bind::warn_of_left_out_fields;
use crate::formats::zarr::{Encoder, compressor};
use crate::runtime::{Context, Severity};
use crate::source::{Item, Source};
use crate::{Error, Result};

pub(super) struct Column {
    /// In the source's catalog.
    pub position: usize,
    /// As a reader of the result sees it.
    pub field: Field,
    pub array: Encoder,
    pub rows: Rows,
}

pub(super) enum Rows {
    Stored,
    /// Its first input prepares this field's frames.
    Pictures(Box<Sampler>),
    /// Free text, as an index into the field's labels for each step.
    Labels(Vec<u32>),
}

pub(super) fn choose(source: &(dyn Source + 'static), settings: &Settings, context: &Context) -> Result<Vec<Column>> {
    let catalog = source.catalog();
    let is_camera = |&position: &usize| {
        catalog.fields[position].kind == FieldKind::Picture
            && (source.layout(position).is_encoded || !settings.as_original)
    };
    let find = |name: &String, camera: bool| {
        let position = catalog.find(name)?;
        if !catalog.fields[position].lengths.is_empty() {
            return Err(Error::usage(format!("{name:?} lacks some rows, and a replay buffer cannot"))
                .with_remedy("leave it out"));
        }
        if is_camera(&position) != camera {
            let (is, among) = if camera { ("not a", "other keys") } else { ("a", "cameras") };
            return Err(
                Error::usage(format!("{name:?} is {is} camera")).with_remedy(format!("list it with the {among}"))
            );
        }
        Ok(position)
    };
    let mut chosen = Vec::new();
    for (names, camera) in [(&settings.keys, false), (&settings.cameras, true)] {
        match names {
            Some(names) => chosen.extend(names.iter().map(|name| find(name, camera)).collect::<Result<Vec<_>>>()?),
            None => {
                let whole = (0..catalog.fields.len()).filter(|&position| catalog.fields[position].lengths.is_empty());
                chosen.extend(whole.filter(|position| is_camera(position) == camera));
            }
        }
    }
    if !settings.as_original {
        settings.sizes.keys().try_for_each(|name| find(name, true).map(drop))?;
        chosen.extend(catalog.find(Field::TASK).ok().filter(|&task| catalog.fields[task].dtype == Dtype::Text));
    }
    chosen.sort_unstable();
    chosen.dedup();
    if settings.keys.is_none() || settings.cameras.is_none() {
        warn_of_left_out_fields(catalog, context);
    }

    if let Some(field) = chosen.iter().map(|&position| &catalog.fields[position]).find(|field| field.has_final_row) {
        let cause = format!("{:?} has a row after each episode's last step, which a replay buffer cannot", field.name);
        let oddity = Error::usage(cause).with_remedy("such rows are left out; read the source if you need them");
        context.warn(Severity::Note, "final rows", oddity);
    }

    let episodes = source.episodes().occupied();
    chosen.iter().try_for_each(|&position| source.require_files(position, &episodes, context).map(drop))?;
    context.map("", &chosen, |position, context| {
        if is_camera(position) {
            camera(source, *position, settings, context)
        } else {
            plain(source, *position, settings, context)
        }
    })
}

fn camera(source: &(dyn Source + 'static), position: usize, settings: &Settings, context: &Context) -> Result<Column> {
    let mut field = Field { has_final_row: false, ..source.catalog().fields[position].clone() };
    let resize = settings.sizes.get(&field.name).copied().or(settings.size);
    match (resize, source.episodes().occupied().first()) {
        (Some(size), _) => field.shape[..2].copy_from_slice(&size.map(u64::from)),
        (None, Some(&episode)) => {
            field.shape[..2].copy_from_slice(&source.measure(position, episode as usize, context)?)
        }
        (None, None) => field.shape[..2].iter_mut().for_each(|side| *side = (*side).max(1)),
    }

    // The same steps as a recipe's, so that a converted dataset gives the samples of its source.
    let mut steps = FieldRecipe::default();
    let mut recipe = Recipe::default();
    steps.from = Some(Names(vec![field.name.clone()]));
    steps.resize = resize;
    steps.fit = resize.and(Some(Fit::Cover));
    steps.filter = resize.and(Some(ResizeFilter::Area));
    recipe.fields = Some([("picture".into(), steps)].into());
    let alone =
        Catalog { episodes: vec![Episode { number: 0, steps: 1 }], fields: vec![field.clone()], ..Catalog::default() };
    let sampler = Sampler::new(&alone, &recipe).map_err(|_| {
        Error::usage(format!("{:?} cannot be stored at {}x{}", field.name, field.shape[1], field.shape[0]))
            .with_remedy("give a width and height from 1 to 16384")
    })?;

    // Depth and pictures that were stored exactly stay exact, unless a lossy codec is asked for.
    let name = match &settings.image_compressor {
        _ if field.dtype != Dtype::Uint8 => "zstd",
        Some(name) => name,
        None if source.layout(position).is_encoded => "jpeg2k",
        None => "zstd",
    };
    let [shape, chunk] = [source.catalog().steps(), 1].map(|rows| [&[rows], &field.shape[..]].concat());
    let array = Encoder::new(&format!("data/{}", field.name), field.dtype, &shape, Some(&chunk), &compressor(name)?)?;
    Ok(Column { position, field, array, rows: Rows::Pictures(Box::new(sampler)) })
}

fn plain(source: &(dyn Source + 'static), position: usize, settings: &Settings, context: &Context) -> Result<Column> {
    let mut field = source.catalog().fields[position].clone();
    let steps = source.catalog().steps();
    let mut rows = Rows::Stored;
    if field.dtype == Dtype::Text && field.kind == FieldKind::Array {
        let mut known = HashMap::new();
        let mut texts = Vec::new();
        let mut labels = Vec::new();
        let mut label = |_, item: Item| {
            if let Item::Text(text) = item {
                labels.push(*known.entry(text.to_vec()).or_insert_with(|| {
                    texts.push(String::from_utf8_lossy(text).into_owned());
                    texts.len() as u32 - 1
                }));
            }
            Ok(())
        };
        for episode in source.episodes().occupied() {
            source.read_all_items(position, source.episodes().rows(episode as usize), &mut label, context)?;
        }
        field.kind = FieldKind::Labels(texts);
        rows = Rows::Labels(labels);
    }
    let dtype = if field.dtype == Dtype::Text { Dtype::Int32 } else { field.dtype };
    let shape = [&[steps], &field.shape[..]].concat();
    let compressor = compressor(settings.compressor.as_deref().unwrap_or("none"))?;
    let chunk = settings.as_original.then_some(&shape[..]);
    let array = Encoder::new(&format!("data/{}", field.name), dtype, &shape, chunk, &compressor)?;
    Ok(Column { position, field, array, rows })
}
