//! The preview as static files. Pictures are stored as the core prepared them, without loss, so digests still match.

use std::fs;
use std::ops::Range;
use std::path::Path;

use epifeed_core::recipe::Layout;
use epifeed_core::{FieldKind, Input};
use serde_json::{Value, json};

use super::{PAGE, column, findings, require_page, require_previewable, row_bytes, site};
use crate::api::Dataset;
use crate::bind::BoundDataset;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::source::Item;
use crate::storage::{IfBusy, Location, Stage};
use crate::{Error, Result};

/// Columns that the recipe does not read are exported for the plots if their rows are no larger than this.
const MAX_PLOTTED_ROW_BYTES: u64 = 1024;
/// Pictures of each input that are compressed in order to estimate the size.
const PROBES: usize = 8;

/// The episodes that a dataset's recipe uses.
pub(crate) struct Export<'a> {
    dataset: &'a Dataset,
    bound: &'a BoundDataset,
    /// The inputs that are pictures.
    pictures: Vec<(u32, &'a Input)>,
    columns: Vec<usize>,
}

impl<'a> Export<'a> {
    pub fn new(dataset: &'a Dataset) -> Result<Self> {
        let bound = &dataset.feed.datasets()[0];
        let inputs = dataset.feed.datasets()[0].sampler.inputs();
        require_page().and_then(|()| require_previewable(&bound.recipe))?;
        let is_plotted = |field: usize| -> Result<bool> {
            let files = || bound.source.require_files(field, bound.sampler.episodes(), &dataset.context);
            Ok(row_bytes(&bound.catalog.fields[field]) <= MAX_PLOTTED_ROW_BYTES && files().unless_outage()?.is_ok())
        };
        let mut columns = Vec::new();
        for (field, stored) in bound.catalog.fields.iter().enumerate() {
            let is_read = inputs.iter().any(|input| input.field == field);
            if stored.kind != FieldKind::Picture && (is_read || is_plotted(field)?) {
                columns.push(field);
            }
        }
        Ok(Self {
            dataset,
            bound,
            pictures: (0..).zip(inputs).filter(|(_, input)| input.is_picture()).collect(),
            columns,
        })
    }

    fn episodes(&self) -> impl Iterator<Item = usize> + Clone {
        self.bound.sampler.episodes().iter().map(|&episode| episode as usize)
    }

    /// In bytes, from a few pictures spread over the episodes.
    pub fn estimate(&self) -> Result<u64> {
        let bound = self.bound;
        let rows = |field| self.episodes().flat_map(move |episode| bound.source.rows_of(field, episode));
        let count = |field| {
            self.episodes()
                .map(|episode| bound.source.rows_of(field, episode))
                .map(|rows| rows.end - rows.start)
                .sum::<u64>()
        };
        let mut bytes = PAGE.iter().map(|(_, file)| file.len() as u64).sum::<u64>();
        bytes += self.columns.iter().map(|&field| count(field) * row_bytes(&bound.catalog.fields[field])).sum::<u64>();
        for &(number, input) in &self.pictures {
            let probes: Vec<u64> =
                rows(input.field).step_by((count(input.field) as usize).div_ceil(PROBES).max(1)).collect();
            let packed =
                self.dataset.context.map("", &probes, |&row, context| self.pack(number, row..row + 1, context))?;
            let probed: u64 = packed.iter().flatten().map(|picture| picture.len() as u64).sum();
            bytes += probed * count(input.field) / probes.len().max(1) as u64;
        }
        Ok(bytes)
    }

    /// Each row's picture: zlib of a distance, and then of each byte less the one that far before it.
    fn pack(&self, input: u32, rows: Range<u64>, context: &Context) -> Result<Vec<Vec<u8>>> {
        let bound = self.bound;
        let mut packed = Vec::new();
        let stored = &bound.sampler.inputs()[input as usize];
        let field = &bound.catalog.fields[stored.field];
        let distance =
            field.dtype.size() * if stored.layout() == Some(Layout::Hwc) { field.shape[2] as usize } else { 1 };
        let mut compressor = libdeflater::Compressor::default();
        let mut keep = |_, item: Item| {
            let Item::Frame(frame) = item else { unreachable!("a camera gives frames") };
            let row = bound.sampler.prepare(input, frame)?;
            let earlier = std::iter::repeat_n(&0, distance).chain(&row);
            let steps: Vec<u8> = [distance as u8]
                .into_iter()
                .chain(row.iter().zip(earlier).map(|(byte, earlier)| byte.wrapping_sub(*earlier)))
                .collect();
            let mut out = vec![0; compressor.zlib_compress_bound(steps.len())];
            let length = compressor.zlib_compress(&steps, &mut out).expect("the bound has room");
            packed.push(out[..length].to_vec());
            Ok(())
        };
        bound.source.read_all_items(stored.field, rows, &mut keep, context)?;
        Ok(packed)
    }

    /// Takes a destination for [`Self::write`]. Call it first, as opening the dataset can take long.
    pub fn claim(destination: &Path) -> Result<Stage> {
        let stage = Stage::claim(destination, IfBusy::Refuse, None)?;
        require_vacant(stage.destination())?;
        Ok(stage)
    }

    /// The folder appears only once it is whole. Returns the bytes written, which are at most `limit`.
    pub fn write(&self, source: &Location, stage: &Stage, limit: u64) -> Result<u64> {
        let bound = self.bound;
        let context = &self.dataset.context;
        let mut written = 0;
        let mut put = |name: &str, bytes: &[u8]| {
            written += bytes.len() as u64;
            if written > limit {
                return Err(too_large(limit));
            }
            context.check()?;
            stage.put(name, bytes)
        };

        PAGE.iter().try_for_each(|(name, bytes)| put(name, bytes))?;
        put("site.json", self.site(source)?.to_string().as_bytes())?;
        put("check.json", &findings(source, &bound.recipe, Some(bound.sampler.episodes()), context)?)?;
        for (field, episode) in
            self.columns.iter().flat_map(|&field| self.episodes().map(move |episode| (field, episode)))
        {
            put(&format!("rows/{field}/{episode}"), &column(&*bound.source, field, episode, context)?)?;
        }
        let mut blocks = Vec::new();
        for ((slot, &(number, input)), episode) in
            self.pictures.iter().enumerate().flat_map(|input| self.episodes().map(move |episode| (input, episode)))
        {
            let own = bound.source.blocks(input.field, bound.source.rows_of(input.field, episode), context)?;
            blocks.extend(own.into_iter().map(|rows| (slot, number, episode, rows)));
        }
        let pack = |(slot, input, episode, rows): &(usize, u32, usize, Range<u64>), context: &Context| {
            let names = (rows.start - bound.source.episodes().rows(*episode).start..)
                .map(|step| format!("prepared/{slot}/{episode}/{step}"));
            Ok(names.zip(self.pack(*input, rows.clone(), context)?).collect::<Vec<_>>())
        };
        context.stream("Exporting", &blocks, pack, |pictures| {
            pictures.iter().try_for_each(|(name, bytes)| put(name, bytes))
        })?;
        // Something may have appeared there while we wrote.
        require_vacant(stage.destination())?;
        stage.commit()?;
        Ok(written)
    }

    /// It names no path of the machine that made it.
    fn site(&self, source: &Location) -> Result<Value> {
        let bound = self.bound;
        let mut site = site(bound, bound.sampler.episodes(), &self.dataset.context)?;
        let name = std::path::PathBuf::from(source).file_name().map(|name| name.to_string_lossy().into_owned());
        site["live"] = false.into();
        site["dataset"] = name.into();
        site["recipe_file"] = Value::Null;
        site["catalog"]["unavailable"] = json!({});
        let mut listed = bound.recipe.clone();
        listed.fields = Some(listed.fields_of(&bound.catalog));
        site["recipe_text"] = format!("{:#}", listed.settings()).into();
        site["inputs"] = self.pictures.iter().map(|(_, input)| json!(input)).collect();
        Ok(site)
    }

    pub fn require_within(bytes: u64, limit: u64) -> Result<()> {
        if bytes > limit { Err(too_large(limit)) } else { Ok(()) }
    }
}

fn require_vacant(destination: &Path) -> Result<()> {
    let is_empty_folder = fs::read_dir(destination).is_ok_and(|mut entries| entries.next().is_none());
    if destination.symlink_metadata().is_ok() && !is_empty_folder {
        let refusal = Error::usage("this exists, and is not an empty folder");
        return Err(refusal.in_file(destination).with_remedy("choose another path"));
    }
    Ok(())
}

fn too_large(limit: u64) -> Error {
    Error::usage(format!("the export would take over {} MB", limit as f64 / 1e6))
        .with_remedy("choose fewer --episodes or a smaller `resize`, or raise --max-mb")
}
