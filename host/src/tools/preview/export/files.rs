//! One dataset's files in an export. Pictures are stored as the core prepared them, without loss, so digests still match.

use std::ops::Range;

use epifeed_core::recipe::Layout;
use epifeed_core::{FieldKind, Input};
use serde_json::{Value, json};

use crate::Result;
use crate::bind::BoundDataset;
use crate::error::UnlessOutage;
use crate::formats::Choices;
use crate::runtime::Context;
use crate::source::Item;
use crate::tools::preview::columns::{column, row_bytes, tasks_of};
use crate::tools::preview::{findings, site};

/// Columns that the recipe does not read are exported for the plots if their rows are no larger than this.
const MAX_PLOTTED_ROW_BYTES: u64 = 1024;
/// Pictures of each input that are compressed in order to estimate the size.
const PROBES: usize = 8;

/// Takes a file's name and its bytes.
pub(super) type Put<'a> = dyn FnMut(&str, &[u8]) -> Result<()> + 'a;

/// Of the episodes that a dataset's recipe uses.
pub(super) struct Files<'a> {
    bound: &'a BoundDataset,
    context: &'a Context,
    /// The inputs that are pictures.
    pictures: Vec<(u32, &'a Input)>,
    columns: Vec<usize>,
}

impl<'a> Files<'a> {
    pub fn new(bound: &'a BoundDataset, context: &'a Context) -> Result<Self> {
        let inputs = bound.sampler.inputs();
        let is_plotted = |field: usize| -> Result<bool> {
            let files = || bound.source.require_files(field, bound.sampler.episodes(), context);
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
            bound,
            context,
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
        let mut bytes =
            self.columns.iter().map(|&field| count(field) * row_bytes(&bound.catalog.fields[field])).sum::<u64>();
        for &(number, input) in &self.pictures {
            let probes: Vec<u64> =
                rows(input.field).step_by((count(input.field) as usize).div_ceil(PROBES).max(1)).collect();
            let packed = self.context.map("", &probes, |&row, context| self.pack(number, row..row + 1, context))?;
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

    pub fn description(&self) -> Result<Value> {
        let described = site::describe(&*self.bound.source, self.bound.sampler.episodes(), self.context)?;
        let inputs = Vec::from_iter(self.pictures.iter().map(|(_, input)| input));
        Ok(site::merge([described, json!({"inputs": inputs, "columns": self.columns})]))
    }

    pub fn write(&self, put: &mut Put) -> Result<()> {
        let Self { bound, context, .. } = *self;
        let held = bound.sampler.episodes();
        put("check.json", &findings::of_check(&bound.location, &Choices::of(&bound.recipe), Some(held), context)?)?;
        put("tasks.json", json!(tasks_of(&*bound.source, held, context)?).to_string().as_bytes())?;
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
        })
    }
}
