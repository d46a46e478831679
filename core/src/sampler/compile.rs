//! Checks one field of a recipe against the catalog, and settles all that is the same for every sample.

use super::filler::{Dropper, Filler};
use super::joined::{Joined, subtraction};
use super::keys::refuse_idle_keys;
use super::lookup::Lookup;
use super::mask::Masker;
use super::numbers::Arithmetic;
use super::picture::Picture;
use super::text::Text;
use super::window::{Timing, Window};
use super::{Input, MAX_SAMPLE_BYTES, Output};
use crate::catalog::elements;
use crate::error::require;
use crate::pixel::Preparation;
use crate::recipe::{FieldRecipe, Layout, Normalize, Numbers, Pad, StatsPer, StatsSource, Substitute};
use crate::stats::Stats;
use crate::{Catalog, Dtype, Error, Field, FieldKind, Normalizer, Recipe, Result};

/// An input as one pipeline reads it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub input: u32,
    pub dtype: Dtype,
    /// 0 where rows vary in length.
    pub row_bytes: usize,
    pub varies: bool,
}

/// From the rows of one step to its values in the batch.
#[derive(Debug)]
pub(super) enum Convert {
    /// The stored bytes, side by side.
    Copy,
    /// Whole numbers as int64.
    Widen,
    Lookup(Lookup),
    Arithmetic(Arithmetic),
    Text(Text),
}

/// How one field of a sample is made.
#[derive(Debug)]
pub(super) struct Pipeline {
    /// The inputs that are read at each step of the window.
    pub sources: Vec<Source>,
    /// Those whose anchor step `relative` subtracts.
    pub references: Vec<Source>,
    /// Those of which the whole episode is read.
    pub surveyed: Vec<Source>,
    pub window: Window,
    /// Absent where padding repeats the edge.
    pub filler: Option<Filler>,
    pub dropper: Option<Dropper>,
    pub picture: Option<Picture>,
    pub convert: Convert,
    pub normalizer: Option<Normalizer>,
    /// One step's shape before `width` applies.
    pub unpadded_shape: Vec<u64>,
    /// Where each value goes within `width`, unless they keep their order at its start.
    pub slots: Option<Vec<usize>>,
    /// One step's size in `values`.
    pub step_bytes: usize,
    pub values: Output,
    pub is_pad: Option<Output>,
    pub mask: Option<Output>,
    pub masker: Option<(Masker, Output)>,
}

impl Pipeline {
    pub fn new(
        name: &str,
        recipe: &FieldRecipe,
        catalog: &Catalog,
        timing: Timing,
        inputs: &mut Vec<Input>,
    ) -> Result<Self> {
        let constant = recipe.constant.as_ref().map(|Numbers(values)| {
            let shape = Vec::from_iter((values.len() != 1).then_some(values.len() as u64));
            Field { per_episode: true, ..Field::new(name, Dtype::Float32, &shape, FieldKind::Array) }
        });
        let stored = constant
            .as_ref()
            .map_or_else(|| Joined::new(&recipe.sources(name), catalog), |field| Ok(Joined::lone(field)))?;
        refuse_idle_keys(recipe, &stored)?;
        let first = stored.first();

        let picture = (first.kind == FieldKind::Picture).then(|| Picture::new(recipe, first)).transpose()?;
        let preparation = picture.as_ref().map(|picture| picture.preparation);
        let unpadded_shape = match &picture {
            Some(picture) => picture.shape(),
            None if stored.fields.len() > 1 || recipe.width.is_some() => vec![stored.width() as u64],
            None => first.shape.clone(),
        };
        let width = elements(&unpadded_shape) as usize;
        let sources = if constant.is_some() { Vec::new() } else { stored.register(preparation, inputs)? };

        require!(
            recipe.relative.is_none() || !recipe.needs_stats() || timing.clipper.is_none(),
            "relative: statistics of relative values need `anchors`, not `clips`; leave out `normalize`"
        );
        let relative = recipe.relative.as_ref().map(|relative| subtraction(relative, &stored, catalog, inputs));
        let (subtraction, references) =
            relative.transpose().map_err(|error| error.under("relative"))?.unwrap_or_default();
        let computes =
            recipe.relative.is_some() || recipe.divide.is_some() || recipe.noise.is_some() || recipe.summary.is_some();
        let entering = stored.common_dtype(computes || recipe.drops_to_mean());
        let normalizer = normalizer(recipe, &unpadded_shape, preparation, entering)?;
        let usual = if recipe.mask_tokens.is_some() { Dtype::Int64 } else { entering };
        let mut dtype = recipe.dtype.unwrap_or(if normalizer.is_some() { Dtype::Float32 } else { usual });
        let is_whole = (stored.is_numeric() && entering.fits_int64())
            || recipe
                .constant
                .as_ref()
                .is_some_and(|values| !computes && values.0.iter().all(|value| value.fract() == 0.0));
        let widens = dtype == Dtype::Int64 && is_whole && normalizer.is_none();
        require!(
            dtype.is_float() || widens || (dtype == entering && normalizer.is_none()),
            "dtype: values can be cast to \"float16\", \"float32\" or \"float64\", and whole numbers to \"int64\""
        );

        let moves_bytes = normalizer.is_none() && !computes && constant.is_none() && recipe.slots.is_none();
        let convert = match preparation {
            _ if dtype == Dtype::Text => Convert::Text(Text::new(recipe, first)?),
            _ if moves_bytes && sources.iter().all(|source| source.dtype == dtype) => Convert::Copy,
            _ if moves_bytes && widens => Convert::Widen,
            Some(picture) if picture.dtype == Dtype::Uint8 => {
                Convert::Lookup(Lookup::new(&picture, normalizer.as_ref(), dtype))
            }
            _ => Convert::Arithmetic(Arithmetic::new(recipe, subtraction, width, entering)?),
        };
        let needs_episode = matches!(&convert, Convert::Arithmetic(arithmetic) if arithmetic.needs_episode());

        // Pictures and text are read a row at a time: hosts hold them apart, not side by side.
        let fields: Vec<&Field> = stored.fields.iter().map(|(_, field)| *field).collect();
        let window = Window::new(recipe, &fields, timing, picture.is_some() || dtype == Dtype::Text)?;
        let output =
            |suffix: &str, dtype, shape| Output { name: format!("{name}{suffix}").into(), dtype, shape, picture: None };
        let (mut step_shape, mut mask) = (unpadded_shape.clone(), None);
        if let Some(padded) = recipe.width {
            require!(padded as usize >= width, "width: {padded} cannot hold the field's {width} values");
            step_shape = vec![padded.into()];
            mask = Some(output("_mask", Dtype::Bool, step_shape.clone()));
        } else if let Convert::Text(Text { tokens: Some(tokens), .. }) = &convert {
            (dtype, step_shape) = (Dtype::Int64, vec![tokens.length as u64]);
            mask = Some(output("_mask", Dtype::Bool, [&window.axes[..], &step_shape].concat()));
        }
        let layout = preparation.map(|picture| picture.layout);
        let values = Output { picture: layout, ..output("", dtype, [&window.axes[..], &step_shape].concat()) };
        let bytes = values.bytes();
        require!(
            bytes <= MAX_SAMPLE_BYTES,
            "it would take {bytes} bytes a sample; ask for fewer `offsets`, or a smaller `resize` or `width`"
        );
        let masker = recipe.mask_tokens.as_ref().map(|rule| {
            require!(dtype == Dtype::Int64 && stored.is_numeric(), "this applies only to whole numbers, as int64");
            let padding = if let Pad::Value(value) = recipe.pad { Some(value as i64) } else { None };
            // Zero is a token like any other.
            let masker = Masker::new(rule, window.len(), &step_shape, padding.filter(|&token| token != 0))?;
            Ok((masker, output("_labels", dtype, values.shape.clone())))
        });

        let dropped = output("_is_dropped", Dtype::Bool, window.axes.clone());
        let mut pipeline = Self {
            surveyed: if needs_episode { sources.clone() } else { Vec::new() },
            sources: if recipe.summary.is_some() { Vec::new() } else { sources },
            references,
            filler: None,
            dropper: None,
            masker: masker.transpose().map_err(|error| error.under("mask_tokens"))?,
            picture,
            convert,
            normalizer,
            unpadded_shape,
            slots: slots(recipe, width)?,
            step_bytes: elements(&step_shape) as usize * dtype.size(),
            values,
            is_pad: window.has_time_axis.then(|| output("_is_pad", Dtype::Bool, window.axes.clone())),
            window,
            mask,
        };
        pipeline.filler = match recipe.pad {
            Pad::Edge => None,
            Pad::Value(value) => Some(Filler::of_values("pad", &[value], dtype)?),
            Pad::Background => Some(pipeline.background(recipe)),
        };
        if let Some(rule) = &recipe.drop {
            pipeline.dropper = Some(Dropper::new(rule, name, pipeline.substitute(recipe, rule.to.as_ref())?, dropped)?);
        }
        Ok(pipeline)
    }

    /// A flat picture, as the sample is to hold it.
    fn background(&self, recipe: &FieldRecipe) -> Filler {
        let (colour, size) = (recipe.background.unwrap_or_default(), self.values.dtype.size());
        let mut pixel = colour.to_vec();
        if let Convert::Lookup(lookup) = &self.convert {
            pixel.resize(3 * size, 0);
            lookup.write(&colour, &mut pixel);
        }
        Filler(
            pixel
                .chunks(if self.values.picture == Some(Layout::Chw) { size } else { 3 * size })
                .map(Into::into)
                .collect(),
        )
    }

    /// What a dropped step becomes.
    fn substitute(&self, recipe: &FieldRecipe, to: Option<&Substitute>) -> Result<Filler> {
        let dtype = self.values.dtype;
        let is_colour =
            |picture: &Picture| (picture.preparation.dtype, picture.preparation.channels) == (Dtype::Uint8, 3);
        match to {
            None if self.picture.as_ref().is_some_and(is_colour) => Ok(self.background(recipe)),
            None => Filler::of_values("drop", &[0.0], dtype),
            Some(Substitute::Values(Numbers(values))) => {
                let count = self.step_bytes / dtype.size();
                require!(
                    !values.is_empty() && count.is_multiple_of(values.len()),
                    "drop.to: give one number, or all {count}"
                );
                Filler::of_values("drop.to", values, dtype)
            }
            Some(Substitute::Statistic(_)) => {
                let width = elements(&self.unpadded_shape) as usize;
                let mean = literal_stats(recipe)?.mean.as_ref().map(|mean| &mean.0);
                let mean = mean.filter(|mean| !mean.is_empty() && width.is_multiple_of(mean.len()));
                let mean = mean.ok_or_else(|| Error::Recipe(format!("stats: give a \"mean\" of {width} values")))?;
                let (mut values, mut step) = (mean.repeat(width / mean.len()), vec![0; self.step_bytes]);
                self.normalizer.iter().for_each(|normalizer| normalizer.forward(&mut values));
                self.store(&values, &mut step);
                Ok(Filler(vec![step]))
            }
        }
    }

    /// Writes one step's values to their places, and zeros to the rest.
    pub fn store(&self, values: &[f64], out: &mut [u8]) {
        let (dtype, size) = (self.values.dtype, self.values.dtype.size());
        if let Some(slots) = &self.slots {
            out.fill(0);
            slots.iter().zip(values).for_each(|(slot, &value)| dtype.encode(&[value], &mut out[slot * size..][..size]));
        } else {
            let (front, rest) = out.split_at_mut(values.len() * size);
            dtype.encode(values, front);
            rest.fill(0);
        }
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        let drawn =
            self.masker.iter().map(|(_, labels)| labels).chain(self.dropper.iter().map(|dropper| &dropper.flags));
        [&self.values].into_iter().chain(&self.is_pad).chain(&self.mask).chain(drawn)
    }

    /// A row that an episode lacks may only become padding that is marked as such.
    pub fn require_rows(&self, catalog: &Catalog, episodes: &[u32], recipe: &Recipe) -> Result<()> {
        for &episode in episodes {
            let Some(rows) = self.window.rows(episode) else { break };
            let steps = catalog.episodes[episode as usize].steps;
            require!(
                rows > 0 || (self.window.has_time_axis && !self.window.repeats_edge && self.surveyed.is_empty()),
                "{} has none of it; leave the episode out, or give the field a window and a number as `pad`",
                catalog.describe(episode)
            );
            require!(
                self.window.has_time_axis
                    || self.sources.is_empty()
                    || rows.saturating_add(recipe.anchors.drop_last) >= steps,
                "{} has {rows} rows of it for {steps} steps; set `anchors.drop_last`, or give the field `offsets`",
                catalog.describe(episode)
            );
        }
        Ok(())
    }
}

fn slots(recipe: &FieldRecipe, values: usize) -> Result<Option<Vec<usize>>> {
    let (Some(slots), Some(width)) = (&recipe.slots, recipe.width) else { return Ok(None) };
    let distinct: std::collections::BTreeSet<&u32> = slots.iter().filter(|&&slot| slot < width).collect();
    require!(
        slots.len() == values && distinct.len() == values,
        "slots: give each of the {values} values a place of its own, below {width}"
    );
    Ok(Some(slots.iter().map(|&slot| slot as usize).collect()))
}

fn literal_stats(recipe: &FieldRecipe) -> Result<&Stats> {
    match &recipe.stats {
        Some(StatsSource::Literal(stats)) => Ok(stats),
        _ => Err(Error::Recipe("stats: nothing here can compute or load them; write their values out".into())),
    }
}

fn normalizer(
    recipe: &FieldRecipe,
    shape: &[u64],
    picture: Option<Preparation>,
    entering: Dtype,
) -> Result<Option<Normalizer>> {
    let (dimensions, stride) = match picture {
        Some(picture) if picture.layout == Layout::Chw => (shape[0], elements(&shape[1..])),
        _ if picture.is_some() || recipe.stats_per == Some(StatsPer::Channel) => {
            (shape.last().copied().unwrap_or(1), 1)
        }
        _ => (elements(shape), 1),
    };
    let new =
        |mode, stats: &Stats| Normalizer::new(mode, stats, dimensions as usize, stride as usize, entering).map(Some);
    match recipe.normalize {
        Some(mode) => new(mode, literal_stats(recipe)?).map_err(|error| error.under("stats")),
        None if recipe.mean.is_none() && recipe.std.is_none() => Ok(None),
        None => {
            let (Some(mean), Some(std)) = (&recipe.mean, &recipe.std) else {
                return Err(Error::Recipe("give both `mean` and `std`".into()));
            };
            require!(!std.0.contains(&0.0), "std: it must be above 0");
            require!(
                entering != Dtype::Uint8 || mean.0.iter().all(|mean| mean.abs() <= 1.0 || mean.is_nan()),
                "mean: levels run from 0 to 1 here; divide `mean` and `std` by 255"
            );
            new(Normalize::MeanStd, &Stats { mean: recipe.mean.clone(), std: recipe.std.clone(), ..Stats::default() })
        }
    }
}
