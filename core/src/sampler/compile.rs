//! Checks one field of a recipe against the catalog, and settles all that is the same for every sample.

use super::columns::Columns;
use super::dropout::StepDropout;
use super::joined::JoinedFields;
use super::keys::refuse_unused_keys;
use super::lookup::LookupTable;
use super::mask::TokenMasking;
use super::normalizing::{literal_stats, normalizer};
use super::numbers::Arithmetic;
use super::picture::Picture;
use super::pipeline::{Convert, Pipeline};
use super::poses::PoseLayout;
use super::relative::Relation;
use super::rows::Source;
use super::schema::{Input, MAX_SAMPLE_BYTES, Output};
use super::text::Text;
use super::window::{SampleRules, Window};
use crate::catalog::{Catalog, Field, FieldKind, elements};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::fill::FillValue;
use crate::lists::Numbers;
use crate::normalize::Normalizer;
use crate::pixel::Preparation;
use crate::pixel::options::Layout;
use crate::recipe::{At, Between, FieldRecipe, Pad, Substitute};

impl Pipeline {
    pub fn new(
        name: &str,
        recipe: &FieldRecipe,
        catalog: &Catalog,
        rules: SampleRules,
        inputs: &mut Vec<Input>,
    ) -> Result<Self> {
        let stand_in = stand_in_field(name, recipe);
        let stored = match &stand_in {
            Some(field) => JoinedFields::lone(field),
            None => JoinedFields::of_field(name, recipe, catalog)?,
        };
        refuse_unused_keys(recipe, &stored)?;
        let first = stored.first();

        let picture = (first.kind == FieldKind::Picture).then(|| Picture::new(recipe, first)).transpose()?;
        let preparation = picture.as_ref().map(|picture| picture.preparation);
        let poses = recipe.poses.as_ref().map(|poses| PoseLayout::new(poses, &stored)).transpose()?;
        let unpadded_shape = unpadded_shape(recipe, &stored, picture.as_ref(), poses.as_ref());
        let width = elements(&unpadded_shape) as usize;
        let sources = if stand_in.is_some() { Vec::new() } else { stored.register(preparation, inputs)? };
        let relation = relation(recipe, &stored, poses.as_ref(), catalog, rules, inputs)?;

        // Hosts hold pictures and text apart, not side by side. A padded step needs its own position's statistics.
        let by_row = picture.is_some() || first.dtype == Dtype::Text || recipe.has_stats_per_step();
        let fields: Vec<&Field> = stored.fields.iter().map(|(_, field)| *field).collect();
        let window = Window::new(recipe, &fields, rules, by_row)?;

        let cast = Cast::new(recipe, &stored, &unpadded_shape, &window, preparation)?;
        let convert = match plain_conversion(recipe, first, &sources, preparation, &cast)? {
            Some(convert) => convert,
            None => Convert::Arithmetic(Box::new(Arithmetic::new(recipe, poses, relation, width, cast.entering)?)),
        };
        let step = PaddedStep::new(recipe, &convert, &window, cast.dtype, &unpadded_shape)?;
        let values = values_output(name, &window, &step, preparation)?;
        let masking = masking(recipe, &stored, &window, &step).map_err(|error| error.under("mask_tokens"))?;
        let needs_episode = matches!(&convert, Convert::Arithmetic(arithmetic) if arithmetic.needs_episode());
        let columns = match picture {
            // A picture's values are read once it has been cropped.
            Some(_) => Columns::new(&[Source { row_bytes: width * first.dtype.size(), ..sources[0] }], None),
            None => Columns::new(&sources, stored.picks.as_deref()),
        };

        let mut pipeline = Self {
            episode_sources: if needs_episode { sources.clone() } else { Vec::new() },
            sources: if recipe.summary.is_some() { Vec::new() } else { sources },
            columns,
            fill_value: None,
            dropout: None,
            masking: masking.map(|masking| (masking, output(name, "_labels", step.dtype, &values.shape))),
            picture,
            convert,
            normalizer: cast.normalizer,
            stored_shape: stored.shape,
            unpadded_shape,
            slots: slots(recipe, width)?,
            step_bytes: elements(&step.shape) as usize * step.dtype.size(),
            values,
            is_pad: window.marks_padding.then(|| output(name, "_is_pad", Dtype::Bool, &window.axes)),
            offset: matches!(recipe.at, Some(At::Future { .. })).then(|| output(name, "_offset", Dtype::Int64, &[])),
            window,
            mask: step.mask_shape.map(|shape| output(name, "_mask", Dtype::Bool, &shape)),
        };
        // These two are made by the pipeline's own conversion, so they come last.
        pipeline.fill_value = pipeline.padding(recipe)?;
        pipeline.dropout = pipeline.step_dropout(name, recipe)?;
        Ok(if rules.is_evaluation { pipeline.for_evaluation() } else { pipeline })
    }

    /// With the same outputs, and without the draws that change values.
    fn for_evaluation(mut self) -> Self {
        self.convert = match self.convert {
            Convert::Arithmetic(arithmetic) => Convert::Arithmetic(Box::new(arithmetic.for_evaluation())),
            Convert::Text(text) => Convert::Text(text.for_evaluation()),
            other => other,
        };
        if !self.arithmetic().is_some_and(Arithmetic::needs_episode) {
            self.episode_sources.clear();
        }
        self.picture = self.picture.map(Picture::for_evaluation);
        self.dropout = self.dropout.map(StepDropout::for_evaluation);
        self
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

/// In place of a stored field, where the recipe or the step's place gives the values.
fn stand_in_field(name: &str, recipe: &FieldRecipe) -> Option<Field> {
    if recipe.is.is_some() {
        return Some(Field::new(name, Dtype::Bool, &[], FieldKind::Array));
    }
    let Numbers(values) = recipe.constant.as_ref()?;
    let shape = Vec::from_iter((values.len() != 1).then_some(values.len() as u64));
    Some(Field { per_episode: true, ..Field::new(name, Dtype::Float32, &shape, FieldKind::Array) })
}

fn unpadded_shape(
    recipe: &FieldRecipe,
    stored: &JoinedFields,
    picture: Option<&Picture>,
    poses: Option<&PoseLayout>,
) -> Vec<u64> {
    match (picture, poses) {
        (Some(picture), _) => picture.shape(),
        (_, Some(poses)) => vec![poses.sampled_width as u64],
        _ if recipe.width.is_some() => vec![stored.width() as u64],
        _ => stored.shape.clone(),
    }
}

fn relation(
    recipe: &FieldRecipe,
    stored: &JoinedFields,
    poses: Option<&PoseLayout>,
    catalog: &Catalog,
    rules: SampleRules,
    inputs: &mut Vec<Input>,
) -> Result<Option<Relation>> {
    let Some(rule) = &recipe.relative else { return Ok(None) };
    require!(
        !recipe.needs_stats() || rules.clip_sampler.is_none(),
        "relative: statistics of relative values need `anchors`, not `clips`; leave out `normalize`"
    );
    let poses = poses.map_or(&[][..], |poses| &poses.stored);
    Relation::new(rule, stored, poses, catalog, inputs).map(Some).map_err(|error| error.under("relative"))
}

/// Whether values go through arithmetic before they are normalised.
fn computes(recipe: &FieldRecipe) -> bool {
    recipe.between == Some(Between::Linear)
        || recipe.poses.is_some()
        || recipe.relative.is_some()
        || recipe.subtract.is_some()
        || recipe.divide.is_some()
        || recipe.noise.is_some()
        || recipe.summary.is_some()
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
        window: &Window,
        preparation: Option<Preparation>,
    ) -> Result<Self> {
        let entering = stored.common_dtype(computes(recipe) || recipe.drops_to_mean());
        let normalizer = normalizer(recipe, shape, window, preparation, entering)?;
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

/// A conversion that does all that the recipe asks and is cheaper than arithmetic, if there is one.
fn plain_conversion(
    recipe: &FieldRecipe,
    first: &Field,
    sources: &[Source],
    preparation: Option<Preparation>,
    cast: &Cast,
) -> Result<Option<Convert>> {
    if let Some(boundary) = recipe.is {
        return Ok(Some(Convert::Boundary(boundary)));
    }
    // Arithmetic gives a NaN in a slot its one bit pattern, but would round large whole numbers.
    let fits_slots = recipe.slots.is_none() || cast.dtype.is_integer();
    let moves_bytes = cast.normalizer.is_none() && !computes(recipe) && recipe.is_stored() && fits_slots;
    Ok(match preparation {
        _ if cast.dtype == Dtype::Text => Some(Convert::Text(Text::new(recipe, first)?)),
        _ if moves_bytes && sources.iter().all(|source| source.dtype == cast.dtype) => Some(Convert::Copy),
        _ if moves_bytes && cast.widens => Some(Convert::Widen),
        Some(picture) if picture.dtype == Dtype::Uint8 => {
            Some(Convert::Lookup(LookupTable::new(&picture, cast.normalizer.as_ref(), cast.dtype)))
        }
        _ => None,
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
