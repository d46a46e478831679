//! Checks one field of a recipe against the catalog, and settles all that is the same for every sample.

use super::convert::{Arithmetic, Convert, Lookup, Subtraction};
use super::mask::Masker;
use super::window::{Timing, Window};
use super::{Input, MAX_SAMPLE_BYTES, Output};
use crate::catalog::elements;
use crate::error::require;
use crate::pixel::{Cropper, MAX_SIDE, Preparation};
use crate::recipe::{Dimension, FieldRecipe, Layout, Normalize, Pad, Relative, StatsPer, StatsSource};
use crate::stats::Stats;
use crate::{Catalog, Dtype, Error, Field, FieldKind, Normalizer, Recipe, Result};

/// An input as one pipeline reads it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub input: u32,
    pub dtype: Dtype,
    /// 0 for free text.
    pub row_bytes: usize,
}

/// How one field of a sample is made.
#[derive(Debug)]
pub(super) struct Pipeline {
    pub sources: Vec<Source>,
    pub window: Window,
    /// The element that padding repeats, unless it repeats the edge.
    pub filler: Option<Vec<u8>>,
    pub cropper: Option<Cropper>,
    /// The inputs whose anchor step `relative` subtracts.
    pub references: Vec<Source>,
    pub convert: Convert,
    pub normalizer: Option<Normalizer>,
    /// One step's shape before `width` applies.
    pub unpadded_shape: Vec<u64>,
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
        let stored = Joined::new(&recipe.sources(name), catalog)?;
        let first = stored.fields[0].1;
        refuse_idle_keys(recipe, &stored)?;

        let preparation = (first.kind == FieldKind::Picture).then(|| preparation(recipe, first)).transpose()?;
        let cropper = preparation.zip(recipe.crop.as_ref()).map(|(picture, crop)| Cropper::new(crop, picture));
        let cropper = cropper.transpose().map_err(|error| error.under("crop"))?;
        let unpadded_shape = match preparation {
            Some(picture) => picture_shape(cropper.as_ref().map_or(picture.size, |cropper| cropper.size), &picture),
            None if stored.fields.len() > 1 || recipe.width.is_some() => vec![stored.width() as u64],
            None => first.shape.clone(),
        };
        let width = elements(&unpadded_shape) as usize;
        let sources = stored.register(preparation, inputs)?;

        require!(
            recipe.relative.is_none() || recipe.normalize.is_none() || timing.clipper.is_none(),
            "relative: statistics of relative values need `anchors`, not `clips`; leave out `normalize`"
        );
        let relative = recipe.relative.as_ref().map(|relative| subtraction(relative, &stored, catalog, inputs));
        let (subtraction, references) = relative.transpose().map_err(|error| error.under("relative"))?.unzip();
        let entering = stored.common_dtype(subtraction.is_some());
        let normalizer = normalizer(recipe, &unpadded_shape, preparation, entering)?;
        let usual = if recipe.mask_tokens.is_some() { Dtype::Int64 } else { entering };
        let dtype = recipe.dtype.unwrap_or(if normalizer.is_some() { Dtype::Float32 } else { usual });
        let widens = dtype == Dtype::Int64 && stored.is_numeric() && entering.fits_int64() && normalizer.is_none();
        require!(
            dtype.is_float() || widens || (dtype == entering && normalizer.is_none()),
            "dtype: values can be cast to \"float16\", \"float32\" or \"float64\", and whole numbers to \"int64\""
        );

        let unchanged =
            normalizer.is_none() && subtraction.is_none() && sources.iter().all(|source| source.dtype == dtype);
        let convert = match (&first.kind, preparation) {
            (FieldKind::Labels(labels), _) => Convert::Text(Some(labels.clone())),
            _ if dtype == Dtype::Text => Convert::Text(None),
            _ if unchanged => Convert::Copy,
            _ if widens => Convert::Widen,
            (_, Some(picture)) if picture.dtype == Dtype::Uint8 => {
                Convert::Lookup(Lookup::new(&picture, normalizer.as_ref(), dtype))
            }
            _ => Convert::Arithmetic(Arithmetic { subtraction, entering }),
        };

        let mut step_shape = unpadded_shape.clone();
        if let Some(padded) = recipe.width {
            require!(padded as usize >= width, "width: {padded} cannot hold the field's {width} values");
            step_shape = vec![padded.into()];
        }
        let output =
            |suffix: &str, dtype, shape| Output { name: format!("{name}{suffix}").into(), dtype, shape, picture: None };
        // Pictures and text are read a row at a time: hosts hold them apart, not side by side.
        let fields: Vec<&Field> = stored.fields.iter().map(|(_, field)| *field).collect();
        let window = Window::new(recipe, &fields, timing, preparation.is_some() || dtype == Dtype::Text)?;
        let picture = preparation.map(|picture| picture.layout);
        let values = Output { picture, ..output("", dtype, [&window.axes[..], &step_shape].concat()) };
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
        Ok(Self {
            sources,
            filler: filler(recipe.pad, dtype)?,
            masker: masker.transpose().map_err(|error| error.under("mask_tokens"))?,
            cropper,
            references: references.unwrap_or_default(),
            convert,
            normalizer,
            unpadded_shape,
            step_bytes: elements(&step_shape) as usize * dtype.size(),
            values,
            is_pad: window.has_time_axis.then(|| output("_is_pad", Dtype::Bool, window.axes.clone())),
            window,
            mask: recipe.width.map(|_| output("_mask", Dtype::Bool, step_shape)),
        })
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        [&self.values]
            .into_iter()
            .chain(&self.is_pad)
            .chain(&self.mask)
            .chain(self.masker.iter().map(|(_, labels)| labels))
    }

    /// A row that an episode lacks may only become padding that is marked as such.
    pub fn require_rows(&self, catalog: &Catalog, episodes: &[u32], recipe: &Recipe) -> Result<()> {
        for &episode in episodes {
            let Some(rows) = self.window.rows(episode) else { break };
            let steps = catalog.episodes[episode as usize].steps;
            require!(
                rows > 0 || (self.window.has_time_axis && !self.window.repeats_edge),
                "{} has none of it; leave the episode out, or give the field a window and a number as `pad`",
                catalog.describe(episode)
            );
            require!(
                self.window.has_time_axis || rows + recipe.anchors.drop_last >= steps,
                "{} has {rows} rows of it for {steps} steps; set `anchors.drop_last`, or give the field `offsets`",
                catalog.describe(episode)
            );
        }
        Ok(())
    }
}

fn filler(pad: Pad, dtype: Dtype) -> Result<Option<Vec<u8>>> {
    let Pad::Value(value) = pad else { return Ok(None) };
    let (mut element, mut stored) = (vec![0; dtype.size()], Vec::new());
    dtype.encode(&[value], &mut element);
    dtype.decode(&element, &mut stored);
    require!(value == 0.0 || dtype.is_float() || stored == [value], "pad: {dtype} cannot hold {value}; set `dtype`");
    Ok(Some(element))
}

/// Stored fields side by side, each with its position in the catalog.
struct Joined<'a> {
    fields: Vec<(usize, &'a Field)>,
}

impl<'a> Joined<'a> {
    fn new(names: &[String], catalog: &'a Catalog) -> Result<Self> {
        require!(!names.is_empty(), "name at least one stored field");
        let fields = names.iter().map(|name| catalog.find(name).map(|position| (position, &catalog.fields[position])));
        let joined = Self { fields: fields.collect::<Result<_>>()? };
        require!(names.len() == 1 || joined.is_numeric(), "from: pictures and text cannot be joined");
        let mut sizes = joined.fields.iter().map(|(_, field)| field.elements());
        if sizes.try_fold(0u64, u64::checked_add).is_none_or(|total| total > MAX_SAMPLE_BYTES / 4) {
            return Err(Error::Data(format!("one step of {names:?} has over 2^28 values; check the stored shape")));
        }
        Ok(joined)
    }

    fn is_numeric(&self) -> bool {
        self.fields.iter().all(|(_, field)| field.kind == FieldKind::Array && field.dtype != Dtype::Text)
    }

    fn width(&self) -> usize {
        self.fields.iter().map(|(_, field)| field.elements() as usize).sum()
    }

    /// One for each dimension, empty where the data has none.
    fn dimension_names(&self) -> Vec<String> {
        let padded = |field: &'a Field| {
            field.names.iter().cloned().chain(std::iter::repeat(String::new())).take(field.elements() as usize)
        };
        self.fields.iter().flat_map(|(_, field)| padded(field)).collect()
    }

    /// The stored type if all share it and it will do, otherwise a float type.
    fn common_dtype(&self, must_be_float: bool) -> Dtype {
        let all = |test: &dyn Fn(Dtype) -> bool| self.fields.iter().all(|(_, field)| test(field.dtype));
        let first = self.fields[0].1.dtype;
        if all(&|dtype| dtype == first) && !must_be_float {
            first
        } else if all(&|dtype| dtype != Dtype::Float64) {
            Dtype::Float32
        } else {
            Dtype::Float64
        }
    }

    /// Adds the fields to `inputs`, unless they are there already.
    fn register(&self, preparation: Option<Preparation>, inputs: &mut Vec<Input>) -> Result<Vec<Source>> {
        let register = |&(position, field): &(usize, &Field)| {
            let row_bytes = match (&field.kind, preparation) {
                (FieldKind::Labels(_), _) => size_of::<u32>() as u64,
                (_, Some(picture)) => elements(&picture_shape(picture.size, &picture)) * field.dtype.size() as u64,
                _ => field.elements() * field.dtype.size() as u64,
            };
            require!(row_bytes <= MAX_SAMPLE_BYTES, "one step would take {row_bytes} bytes; set a smaller `resize`");
            let fixed = field.dtype != Dtype::Text || row_bytes > 0;
            let input = Input { field: position, row_bytes: fixed.then_some(row_bytes as usize), preparation };
            let index = inputs.iter().position(|known| *known == input).unwrap_or_else(|| {
                inputs.push(input);
                inputs.len() - 1
            });
            Ok(Source { input: index as u32, dtype: field.dtype, row_bytes: row_bytes as usize })
        };
        self.fields.iter().map(register).collect()
    }
}

/// A key that would do nothing is a mistake worth hearing about.
fn refuse_idle_keys(recipe: &FieldRecipe, stored: &Joined) -> Result<()> {
    let first = stored.fields[0].1;
    let (picture, numeric, text) = (first.kind == FieldKind::Picture, stored.is_numeric(), first.dtype == Dtype::Text);
    let (resizes, normalizes) = (recipe.resize.is_some(), recipe.normalize.is_some());
    let is = format!("{:?} is {} of shape {:?}", first.name, first.dtype, first.shape);
    let (pictures, vectors, numbers) = (
        format!("pictures, of shape [height, width, 1, 3 or 4], and {is}"),
        format!("vectors, and {is}"),
        format!("numbers, and {is}"),
    );
    let rules: [(&str, bool, bool, &str); 12] = [
        ("resize", resizes, picture, &pictures),
        ("layout", recipe.layout.is_some(), picture, &pictures),
        ("crop", recipe.crop.is_some(), picture, &pictures),
        ("mean", recipe.mean.is_some(), picture && !normalizes, "pictures without `normalize`"),
        ("std", recipe.std.is_some(), picture && !normalizes, "pictures without `normalize`"),
        ("filter", recipe.filter.is_some(), resizes || recipe.crop.is_some(), "fields with `resize` or `crop`"),
        ("fit", recipe.fit.is_some(), resizes, "fields with `resize`"),
        ("relative", recipe.relative.is_some(), numeric, &vectors),
        ("width", recipe.width.is_some(), numeric, &vectors),
        ("normalize", normalizes, !text, &numbers),
        ("dtype", recipe.dtype.is_some(), !text, &numbers),
        ("stats", recipe.stats.is_some(), normalizes, "fields with `normalize`"),
    ];
    for (key, given, applies, scope) in rules {
        require!(!given || applies, "{key}: this applies only to {scope}");
    }
    require!(
        !picture || recipe.stats_per != Some(StatsPer::Element),
        "stats_per: pictures have statistics per channel"
    );
    Ok(())
}

fn preparation(recipe: &FieldRecipe, field: &Field) -> Result<Preparation> {
    let [height @ 0..=0xffff_ffff, width @ 0..=0xffff_ffff, channels @ 1..=4] = *field.shape else {
        return Err(Error::Data(format!(
            "the picture {:?} has the shape {:?}, not height, width, channels",
            field.name, field.shape
        )));
    };
    let size = recipe.resize.unwrap_or([height as u32, width as u32]);
    require!(
        size.iter().all(|side| (1..=MAX_SIDE).contains(side)),
        "resize: give [height, width], each from 1 to {MAX_SIDE}"
    );
    Ok(Preparation {
        dtype: field.dtype,
        channels: channels as u32,
        size,
        fit: recipe.resize.map(|_| recipe.fit.unwrap_or_default()),
        filter: recipe.filter.unwrap_or_default(),
        layout: recipe.layout.unwrap_or_default(),
    })
}

fn picture_shape([height, width]: [u32; 2], picture: &Preparation) -> Vec<u64> {
    let shape = if picture.layout == Layout::Chw {
        [picture.channels, height, width]
    } else {
        [height, width, picture.channels]
    };
    shape.map(u64::from).into()
}

fn subtraction(
    relative: &Relative,
    own: &Joined,
    catalog: &Catalog,
    inputs: &mut Vec<Input>,
) -> Result<(Subtraction, Vec<Source>)> {
    let other = Joined::new(&relative.to.0, catalog)?;
    require!(other.is_numeric(), "to: name a field of numbers");
    require!(
        other.fields.iter().all(|(_, field)| field.lengths.is_empty()),
        "to: name a field that has a row at every step"
    );
    let positions = |dimensions: &[Dimension], of: &Joined| {
        let names = of.dimension_names();
        dimensions.iter().map(|dimension| dimension.position(of.width(), &names)).collect::<Result<Vec<_>>>()
    };
    let absolute = positions(&relative.absolute, own)?;
    let moved: Vec<usize> = (0..own.width()).filter(|dimension| !absolute.contains(dimension)).collect();
    let columns = match &relative.columns {
        Some(columns) => positions(columns, &other)?,
        None => {
            let (ours, theirs) = (own.width(), other.width());
            require!(ours == theirs, "this field has {ours} values and `to` has {theirs}; pair them up with `columns`");
            let [ours, theirs] = [own, &other].map(Joined::dimension_names);
            let is_elsewhere =
                |&at: &usize| ours[at] != theirs[at] && !ours[at].is_empty() && theirs.contains(&ours[at]);
            if let Some(at) = moved.iter().copied().find(is_elsewhere) {
                let name = &ours[at];
                return Err(Error::Recipe(format!(
                    "{name:?} lies at another position in `to`; pair them up with `columns`"
                )));
            }
            moved.clone()
        }
    };
    require!(columns.len() == moved.len(), "columns: give one for each of the {} relative dimensions", moved.len());
    Ok((moved.into_iter().zip(columns).collect(), other.register(None, inputs)?))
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
    match (recipe.normalize, &recipe.stats) {
        (Some(mode), Some(StatsSource::Literal(stats))) => new(mode, stats).map_err(|error| error.under("stats")),
        (Some(_), _) => Err(Error::Recipe("stats: the host must give the statistics as literal values".into())),
        (None, _) if recipe.mean.is_none() && recipe.std.is_none() => Ok(None),
        (None, _) => {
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
