//! Checks one field of a recipe against the catalog, and settles all that is the same for every sample.

use super::dropout::StepDropout;
use super::joined::{JoinedFields, Subtraction, subtraction};
use super::keys::refuse_unused_keys;
use super::lookup::LookupTable;
use super::mask::TokenMasking;
use super::numbers::Arithmetic;
use super::picture::Picture;
use super::pipeline::{Convert, Pipeline};
use super::rows::Source;
use super::schema::{Input, MAX_SAMPLE_BYTES, Output};
use super::text::Text;
use super::window::{Timing, Window};
use crate::catalog::{Catalog, Field, FieldKind, elements};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::fill::FillValue;
use crate::lists::Numbers;
use crate::normalize::Normalizer;
use crate::pixel::Preparation;
use crate::pixel::options::Layout;
use crate::recipe::{FieldRecipe, Normalize, Pad, StatsPer, StatsSource, Substitute};
use crate::stats::Stats;

impl Pipeline {
    pub fn new(
        name: &str,
        recipe: &FieldRecipe,
        catalog: &Catalog,
        timing: Timing,
        inputs: &mut Vec<Input>,
    ) -> Result<Self> {
        let constant = constant_field(name, recipe);
        let stored = match &constant {
            Some(field) => JoinedFields::lone(field),
            None => JoinedFields::new(&recipe.sources(name), catalog)?,
        };
        refuse_unused_keys(recipe, &stored)?;
        let first = stored.first();

        let picture = (first.kind == FieldKind::Picture).then(|| Picture::new(recipe, first)).transpose()?;
        let preparation = picture.as_ref().map(|picture| picture.preparation);
        let unpadded_shape = unpadded_shape(recipe, &stored, picture.as_ref());
        let width = elements(&unpadded_shape) as usize;
        let sources = if constant.is_some() { Vec::new() } else { stored.register(preparation, inputs)? };
        let (subtraction, references) = relative(recipe, &stored, catalog, timing, inputs)?;

        let cast = Cast::new(recipe, &stored, &unpadded_shape, preparation)?;
        let convert = conversion(recipe, first, &sources, preparation, &cast, subtraction, width)?;
        let needs_episode = matches!(&convert, Convert::Arithmetic(arithmetic) if arithmetic.needs_episode());

        // Pictures and text are read a row at a time: hosts hold them apart, not side by side.
        let fields: Vec<&Field> = stored.fields.iter().map(|(_, field)| *field).collect();
        let window = Window::new(recipe, &fields, timing, picture.is_some() || cast.dtype == Dtype::Text)?;
        let step = PaddedStep::new(recipe, &convert, &window, cast.dtype, &unpadded_shape)?;
        let values = values_output(name, &window, &step, preparation)?;
        let masking = masking(recipe, &stored, &window, &step).map_err(|error| error.under("mask_tokens"))?;

        let mut pipeline = Self {
            episode_sources: if needs_episode { sources.clone() } else { Vec::new() },
            sources: if recipe.summary.is_some() { Vec::new() } else { sources },
            references,
            fill_value: None,
            dropout: None,
            masking: masking.map(|masking| (masking, output(name, "_labels", step.dtype, &values.shape))),
            picture,
            convert,
            normalizer: cast.normalizer,
            unpadded_shape,
            slots: slots(recipe, width)?,
            step_bytes: elements(&step.shape) as usize * step.dtype.size(),
            values,
            is_pad: window.has_time_axis.then(|| output(name, "_is_pad", Dtype::Bool, &window.axes)),
            window,
            mask: step.mask_shape.map(|shape| output(name, "_mask", Dtype::Bool, &shape)),
        };
        // These two are made by the pipeline's own conversion, so they come last.
        pipeline.fill_value = pipeline.padding(recipe)?;
        pipeline.dropout = pipeline.step_dropout(name, recipe)?;
        Ok(pipeline)
    }

    /// What a padded step becomes, unless it repeats the edge.
    fn padding(&self, recipe: &FieldRecipe) -> Result<Option<FillValue>> {
        Ok(match recipe.pad {
            Pad::Edge => None,
            Pad::Value(value) => Some(FillValue::of_values("pad", &[value], self.values.dtype)?),
            Pad::Background => Some(self.background(recipe)),
        })
    }

    fn step_dropout(&self, name: &str, recipe: &FieldRecipe) -> Result<Option<StepDropout>> {
        let Some(rule) = &recipe.drop else { return Ok(None) };
        let fill_value = self.substitute(recipe, rule.to.as_ref())?;
        let flags = output(name, "_is_dropped", Dtype::Bool, &self.window.axes);
        StepDropout::new(rule, name, fill_value, flags).map(Some)
    }

    /// A flat picture, as the sample is to hold it.
    fn background(&self, recipe: &FieldRecipe) -> FillValue {
        let colour = recipe.background.unwrap_or_default();
        let size = self.values.dtype.size();
        let mut pixel = colour.to_vec();
        if let Convert::Lookup(lookup) = &self.convert {
            pixel.resize(3 * size, 0);
            lookup.write(&colour, &mut pixel);
        }
        FillValue(
            pixel
                .chunks(if self.values.picture == Some(Layout::Chw) { size } else { 3 * size })
                .map(Into::into)
                .collect(),
        )
    }

    /// What a dropped step becomes.
    fn substitute(&self, recipe: &FieldRecipe, to: Option<&Substitute>) -> Result<FillValue> {
        let dtype = self.values.dtype;
        let is_colour =
            |picture: &Picture| (picture.preparation.dtype, picture.preparation.channels) == (Dtype::Uint8, 3);
        match to {
            None if self.picture.as_ref().is_some_and(is_colour) => Ok(self.background(recipe)),
            None => FillValue::of_values("drop", &[0.0], dtype),
            Some(Substitute::Values(Numbers(values))) => {
                let count = self.step_bytes / dtype.size();
                require!(
                    !values.is_empty() && count.is_multiple_of(values.len()),
                    "drop.to: give one number, or all {count}"
                );
                FillValue::of_values("drop.to", values, dtype)
            }
            Some(Substitute::Statistic(_)) => {
                let width = elements(&self.unpadded_shape) as usize;
                let mean = literal_stats(recipe)?.mean.as_ref().map(|mean| &mean.0);
                let mean = mean.filter(|mean| !mean.is_empty() && width.is_multiple_of(mean.len()));
                let mean = mean.ok_or_else(|| Error::Recipe(format!("stats: give a \"mean\" of {width} values")))?;
                let mut values = mean.repeat(width / mean.len());
                let mut step = vec![0; self.step_bytes];
                self.normalizer.iter().for_each(|normalizer| normalizer.forward(&mut values));
                self.store(&values, &mut step);
                Ok(FillValue(vec![step]))
            }
        }
    }
}

/// The stand-in for a stored field, where the recipe gives the values itself.
fn constant_field(name: &str, recipe: &FieldRecipe) -> Option<Field> {
    let Numbers(values) = recipe.constant.as_ref()?;
    let shape = Vec::from_iter((values.len() != 1).then_some(values.len() as u64));
    Some(Field { per_episode: true, ..Field::new(name, Dtype::Float32, &shape, FieldKind::Array) })
}

fn unpadded_shape(recipe: &FieldRecipe, stored: &JoinedFields, picture: Option<&Picture>) -> Vec<u64> {
    match picture {
        Some(picture) => picture.shape(),
        None if stored.fields.len() > 1 || recipe.width.is_some() => vec![stored.width() as u64],
        None => stored.first().shape.clone(),
    }
}

/// What `relative` subtracts, and the inputs that it reads for that.
fn relative(
    recipe: &FieldRecipe,
    stored: &JoinedFields,
    catalog: &Catalog,
    timing: Timing,
    inputs: &mut Vec<Input>,
) -> Result<(Subtraction, Vec<Source>)> {
    let Some(rule) = &recipe.relative else { return Ok((Vec::new(), Vec::new())) };
    require!(
        !recipe.needs_stats() || timing.clip_sampler.is_none(),
        "relative: statistics of relative values need `anchors`, not `clips`; leave out `normalize`"
    );
    subtraction(rule, stored, catalog, inputs).map_err(|error| error.under("relative"))
}

/// Whether values go through arithmetic before they are normalised.
fn computes(recipe: &FieldRecipe) -> bool {
    recipe.relative.is_some() || recipe.divide.is_some() || recipe.noise.is_some() || recipe.summary.is_some()
}

/// The types that a field's values pass through, and the normalisation between them.
struct Cast {
    /// The type that values have on entering the normalisation.
    entering: Dtype,
    normalizer: Option<Normalizer>,
    dtype: Dtype,
    /// Whole numbers become int64.
    widens: bool,
}

impl Cast {
    fn new(
        recipe: &FieldRecipe,
        stored: &JoinedFields,
        shape: &[u64],
        preparation: Option<Preparation>,
    ) -> Result<Self> {
        let entering = stored.common_dtype(computes(recipe) || recipe.drops_to_mean());
        let normalizer = normalizer(recipe, shape, preparation, entering)?;
        let usual = if recipe.mask_tokens.is_some() { Dtype::Int64 } else { entering };
        let dtype = recipe.dtype.unwrap_or(if normalizer.is_some() { Dtype::Float32 } else { usual });
        let stays_whole = |values: &Numbers| !computes(recipe) && values.0.iter().all(|value| value.fract() == 0.0);
        let is_whole =
            (stored.is_numeric() && entering.fits_int64()) || recipe.constant.as_ref().is_some_and(stays_whole);
        let widens = dtype == Dtype::Int64 && is_whole && normalizer.is_none();
        require!(
            dtype.is_float() || widens || (dtype == entering && normalizer.is_none()),
            "dtype: values can be cast to \"float16\", \"float32\" or \"float64\", and whole numbers to \"int64\""
        );
        Ok(Self { entering, normalizer, dtype, widens })
    }
}

/// The cheapest conversion that does all that the recipe asks. `width` counts a step's values.
fn conversion(
    recipe: &FieldRecipe,
    first: &Field,
    sources: &[Source],
    preparation: Option<Preparation>,
    cast: &Cast,
    subtraction: Subtraction,
    width: usize,
) -> Result<Convert> {
    let moves_bytes =
        cast.normalizer.is_none() && !computes(recipe) && recipe.constant.is_none() && recipe.slots.is_none();
    Ok(match preparation {
        _ if cast.dtype == Dtype::Text => Convert::Text(Text::new(recipe, first)?),
        _ if moves_bytes && sources.iter().all(|source| source.dtype == cast.dtype) => Convert::Copy,
        _ if moves_bytes && cast.widens => Convert::Widen,
        Some(picture) if picture.dtype == Dtype::Uint8 => {
            Convert::Lookup(LookupTable::new(&picture, cast.normalizer.as_ref(), cast.dtype))
        }
        _ => Convert::Arithmetic(Arithmetic::new(recipe, subtraction, width, cast.entering)?),
    })
}

/// One step as the batch holds it, once `width` or `tokenize` has padded it.
struct PaddedStep {
    dtype: Dtype,
    shape: Vec<u64>,
    /// Of the output that tells values from padding, if there is one.
    mask_shape: Option<Vec<u64>>,
}

impl PaddedStep {
    fn new(recipe: &FieldRecipe, convert: &Convert, window: &Window, dtype: Dtype, unpadded: &[u64]) -> Result<Self> {
        if let Some(padded) = recipe.width {
            let width = elements(unpadded) as usize;
            require!(padded as usize >= width, "width: {padded} cannot hold the field's {width} values");
            let shape = vec![u64::from(padded)];
            Ok(Self { dtype, mask_shape: Some(shape.clone()), shape })
        } else if let Convert::Text(Text { tokens: Some(tokens), .. }) = convert {
            let shape = vec![tokens.length as u64];
            Ok(Self { dtype: Dtype::Int64, mask_shape: Some([&window.axes[..], &shape[..]].concat()), shape })
        } else {
            Ok(Self { dtype, shape: unpadded.to_vec(), mask_shape: None })
        }
    }
}

fn output(name: &str, suffix: &str, dtype: Dtype, shape: &[u64]) -> Output {
    Output { name: format!("{name}{suffix}").into(), dtype, shape: shape.to_vec(), picture: None }
}

fn values_output(name: &str, window: &Window, step: &PaddedStep, preparation: Option<Preparation>) -> Result<Output> {
    let shape = [&window.axes[..], &step.shape[..]].concat();
    let picture = preparation.map(|picture| picture.layout);
    let values = Output { name: name.into(), dtype: step.dtype, shape, picture };
    let bytes = values.bytes();
    require!(
        bytes <= MAX_SAMPLE_BYTES,
        "it would take {bytes} bytes a sample; ask for fewer `offsets`, or a smaller `resize` or `width`"
    );
    Ok(values)
}

fn masking(
    recipe: &FieldRecipe,
    stored: &JoinedFields,
    window: &Window,
    step: &PaddedStep,
) -> Result<Option<TokenMasking>> {
    let Some(rule) = &recipe.mask_tokens else { return Ok(None) };
    require!(step.dtype == Dtype::Int64 && stored.is_numeric(), "this applies only to whole numbers, as int64");
    let padding = if let Pad::Value(value) = recipe.pad { Some(value as i64) } else { None };
    // Zero is a token like any other.
    TokenMasking::new(rule, window.len(), &step.shape, padding.filter(|&token| token != 0)).map(Some)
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
