//! A dataset's rows, frames and tasks in the form that the page fetches.

use std::collections::BTreeSet;

use epifeed_core::{Field, FieldKind};
use serde_json::json;

use crate::codecs::grid::byte_count;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::source::{Item, Segment, Source, has_items};
use crate::{Error, Result};

const MAX_COLUMN_BYTES: u64 = 512 << 20;

pub(super) fn row_bytes(field: &Field) -> u64 {
    byte_count(&field.shape, field.dtype).max(size_of::<u32>() as u64)
}

/// All of an episode's rows of a field that is no picture. Free text comes as a JSON list.
pub(super) fn column(
    source: &(dyn Source + 'static),
    field: usize,
    episode: usize,
    context: &Context,
) -> Result<Vec<u8>> {
    let stored = &source.catalog().fields[field];
    let rows = source.rows_of(field, episode);
    if stored.kind == FieldKind::Picture || (rows.end - rows.start).saturating_mul(row_bytes(stored)) > MAX_COLUMN_BYTES
    {
        return Err(Error::usage(format!("{:?} is a picture, or too large to preview an episode of", stored.name)));
    }
    if !has_items(stored) {
        return if rows.is_empty() { Ok(Vec::new()) } else { source.read_rows(field, rows, context) };
    }
    Ok(json!(source.read_texts(field, rows, context)?).to_string().into())
}

/// The length of a JSON head as `u32`, the head, and the planes.
pub(super) fn frame(
    source: &(dyn Source + 'static),
    field: usize,
    episode: usize,
    step: u64,
    context: &Context,
) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let rows = source.rows_of(field, episode);
    let stored = &source.catalog().fields[field];
    if (stored.kind != FieldKind::Picture && stored.shape_as_picture().is_none()) || step >= rows.end - rows.start {
        return Err(Error::usage(format!("the field has no picture at step {step}")));
    }
    let mut pack = |_, item: Item| {
        if let Item::Frame(frame) = item {
            let planes: Vec<_> =
                frame.planes.iter().map(|plane| json!({"stride": plane.stride, "length": plane.bytes.len()})).collect();
            let head = json!({"format": frame.format, "planes": planes}).to_string();
            body = [&(head.len() as u32).to_le_bytes(), head.as_bytes()].concat();
            frame.planes.iter().for_each(|plane| body.extend(plane.bytes));
        }
        Ok(())
    };
    source.read_as_items(field, &[rows.start + step], &mut pack, context)?;
    Ok(body)
}

/// The position of the field that holds the tasks, and their texts.
pub(super) fn task_field(source: &dyn Source) -> Option<(usize, &[String])> {
    source.catalog().fields.iter().enumerate().find_map(|(position, field)| match &field.kind {
        FieldKind::Labels(texts) if field.name == Field::TASK => Some((position, &texts[..])),
        _ => None,
    })
}

/// For each of these ascending episodes, the labels of its tasks in the order that they begin. None, if it is damaged.
pub(super) fn tasks_of(source: &(dyn Source + 'static), episodes: &[u32], context: &Context) -> Result<Vec<Vec<u32>>> {
    let mut tasks = vec![Vec::new(); episodes.len()];
    let Some((field, _)) = task_field(source) else { return Ok(tasks) };
    // A block at a time, since a table's column is read whole however few rows are asked for.
    let segments = source.segments(field, episodes, context).unless_outage()?.unwrap_or_default();
    let read = |segment: &Segment, context: &Context| {
        let Ok(bytes) = source.read_rows(field, segment.rows.clone(), context).unless_outage()? else {
            return Ok(Vec::new());
        };
        let of_episode = |&episode: &u32| {
            (episode, distinct_labels(segment.slice(&bytes, source.step_rows_of(field, episode as usize))))
        };
        Ok(segment.episodes.iter().map(of_episode).collect())
    };
    for (episode, labels) in context.map("", &segments, read)?.into_iter().flatten() {
        tasks[episodes.partition_point(|&other| other < episode)] = labels;
    }
    Ok(tasks)
}

fn distinct_labels(rows: &[u8]) -> Vec<u32> {
    let mut seen = BTreeSet::new();
    rows.as_chunks().0.iter().map(|label| u32::from_le_bytes(*label)).filter(|&label| seen.insert(label)).collect()
}
