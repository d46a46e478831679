//! The episodes of a split, and reading their rows.

use std::ops::Range;
use std::sync::Arc;

use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind};
use once_cell::race::OnceBox;

use super::features::{Encoding, Schema};
use super::index::Record;
use super::info::{ALL_SPLITS, Info};
use super::offsets::{Offsets, is_read_whole};
use super::shard::Shard;
use super::tasks::{FoundTasks, label};
use super::values::StoredColumn;
use super::window::Window;
use super::{pictures, record};
use crate::Result;
use crate::runtime::{Context, Recent};
use crate::source::{Deliver, Episodes, FieldLayout, Item, Source, Splits, deliver_stored};
use crate::storage::{Extent, Location, Slot, sha256};

/// Of the tables that the cache folder has too, and so are quick to get again.
const RECENT_TABLE_BYTES: usize = 2 << 20;
const TABLE_OVERHEAD_BYTES: usize = 200;
/// A column of larger rows is read a row at a time, and one of smaller rows an episode at a time.
const MAX_SMALL_ROW_BYTES: u64 = 4096;

/// By episode and first column.
type Tables = Recent<(usize, usize), Vec<Offsets>>;

pub(super) struct Rlds {
    info: Arc<Info>,
    schema: Arc<Schema>,
    split: String,
    /// It has a field for each column, and then any `task`.
    catalog: Catalog,
    episodes: Episodes,
    shards: Vec<Shard>,
    /// For each shard.
    first_episodes: Vec<usize>,
    recent_tables: Tables,
    /// Of shards for which the cache folder keeps none.
    only_tables: Tables,
    all_splits: OnceBox<Arc<dyn Source>>,
}

impl Rlds {
    pub fn open(info: Arc<Info>, schema: Arc<Schema>, split: &str, context: &Context) -> Result<Self> {
        let reading = sha256(serde_json::json!(schema.columns).to_string().as_bytes());
        let found = FoundTasks::default();
        let open = |listed: &_, context: &Context| {
            let (mut shard, texts) = Shard::open(listed, &schema, &reading, context)?;
            shard.renumber_tasks(&found.add(texts));
            Ok(shard)
        };
        let mut shards = schema.file.for_reads(context).map("Indexing shards", &info.shards(split, context)?, open)?;
        let (tasks, labels) = found.into_sorted();

        let mut catalog = Catalog { unavailable: schema.unavailable.clone(), ..Catalog::default() };
        let mut first_episodes = Vec::new();
        for shard in &mut shards {
            shard.renumber_tasks(&labels);
            let first = catalog.episodes.len();
            catalog
                .episodes
                .extend((first as i64..).zip(shard.steps()).map(|(number, steps)| Episode { number, steps }));
            first_episodes.push(first);
        }
        catalog.fields.extend(schema.columns.iter().map(|column| column.field.clone()));
        catalog.fields.extend(schema.task.map(|_| Field::new(Field::TASK, Dtype::Text, &[], FieldKind::Labels(tasks))));
        Ok(Self {
            info,
            schema,
            split: split.into(),
            episodes: Episodes::new(&catalog.episodes),
            catalog,
            shards,
            first_episodes,
            recent_tables: Recent::new(RECENT_TABLE_BYTES),
            only_tables: Recent::of_bytes(16),
            all_splits: OnceBox::new(),
        })
    }

    /// The shard that holds an episode, and the shard's first episode.
    fn shard_of(&self, episode: usize) -> (&Shard, usize) {
        let shard = self.first_episodes.partition_point(|&first| first <= episode) - 1;
        (&self.shards[shard], self.first_episodes[shard])
    }

    fn record(&self, episode: usize) -> Result<(&Shard, &Record)> {
        let (shard, first) = self.shard_of(episode);
        Ok((shard, shard.record(episode - first)?))
    }

    /// The position of the column that a field is read from.
    fn column_of(&self, field: usize) -> usize {
        self.schema.task.filter(|_| field == self.schema.columns.len()).unwrap_or(field)
    }

    /// The first call for a record makes its table.
    fn stored(&self, field: usize, episode: usize, context: &Context) -> Result<StoredColumn<'_>> {
        let (shard, first) = self.shard_of(episode);
        let record = shard.record(episode - first)?;
        let columns = &self.schema.columns;
        let own = self.column_of(field);
        let chosen = if is_read_whole(&record.contents()) { 0..columns.len() } else { own..own + 1 };
        let earlier_steps = self.episodes.rows(episode).start - self.episodes.rows(first).start;
        let load = || shard.table(episode - first, earlier_steps, columns, chosen.clone(), context);
        let weigh = |table: &Vec<Offsets>| TABLE_OVERHEAD_BYTES + table.iter().map(Offsets::memory).sum::<usize>();
        let tables = if shard.keeps_tables() { &self.recent_tables } else { &self.only_tables };
        let table = tables.get(&(episode, chosen.start), context, load, weigh)?;
        let position = own - chosen.start;
        table[position].require_fit(&columns[own], record.steps.into(), &shard.location)?;
        Ok(StoredColumn { column: &columns[own], shard, origin: record.contents().start, table, position })
    }

    fn read_steps(&self, field: usize, episode: usize, steps: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let stored = self.stored(field, episode, context)?;
        let count = (steps.end - steps.start) as usize;
        let described = &self.catalog.fields[field];
        let FieldKind::Labels(tasks) = &described.kind else {
            return match described.per_episode {
                true => Ok(stored.numbers(0..1, context)?.repeat(count)),
                false => stored.numbers(steps, context),
            };
        };
        let (_, record) = self.record(episode)?;
        if record.has_one_task {
            return Ok(record.task.to_le_bytes().repeat(count));
        }
        let mut labels = Vec::new();
        let append = |step, text: &[u8]| {
            let label = label(tasks, stored.text(step, text)?);
            labels.extend(label.ok_or_else(|| stored.damaged(step, "it has changed since opening"))?.to_le_bytes());
            Ok(())
        };
        stored.strings(steps, append, context).map(|()| labels)
    }

    /// For a field of text or picture files.
    fn deliver_strings(
        &self,
        field: usize,
        episode: usize,
        rows: &[u64],
        deliver: &mut Deliver,
        context: &Context,
    ) -> Result<()> {
        let stored = self.stored(field, episode, context)?;
        let described = &self.catalog.fields[field];
        let origin = self.episodes.rows(episode).start;
        for run in rows.chunk_by(|a, b| described.per_episode || a + 1 == *b) {
            let visit = |step: u64, string: &[u8]| {
                let own = if described.per_episode { run } else { &[origin + step] };
                if described.dtype == Dtype::Text {
                    let text = stored.text(step, string)?.as_bytes();
                    return own.iter().try_for_each(|&row| deliver(row, Item::Text(text)));
                }
                let image = pictures::decode(string, described).map_err(|cause| stored.damaged(step, &cause))?;
                own.iter().try_for_each(|&row| deliver(row, Item::Frame(&image.frame())))
            };
            stored.strings(self.stored_rows(field, episode, run[0]..run[run.len() - 1] + 1), visit, context)?;
        }
        Ok(())
    }

    /// The rows of a record's column that stand for some of the dataset's.
    fn stored_rows(&self, field: usize, episode: usize, rows: Range<u64>) -> Range<u64> {
        let origin = self.episodes.rows(episode).start;
        if self.catalog.fields[field].per_episode { 0..1 } else { rows.start - origin..rows.end - origin }
    }

    fn encoding(&self, field: usize) -> Encoding {
        self.schema.columns[self.column_of(field)].encoding
    }
}

impl Source for Rlds {
    fn format(&self) -> &'static str {
        "rlds"
    }

    fn splits(&self) -> Option<Splits<'_>> {
        Some(Splits { chosen: &self.split, all: self.info.split_names() })
    }

    fn with_other_splits(&self, context: &Context) -> Result<Option<&Arc<dyn Source>>> {
        if self.split == ALL_SPLITS || self.info.split_names().len() == 1 {
            return Ok(None);
        }
        let open = || -> Result<Box<Arc<dyn Source>>> {
            Ok(Box::new(Arc::new(Self::open(self.info.clone(), self.schema.clone(), ALL_SPLITS, context)?)))
        };
        self.all_splits.get_or_try_init(open).map(Some)
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn layout(&self, field: usize) -> FieldLayout {
        let is_encoded = self.encoding(field) == Encoding::Image;
        let is_direct = self.encoding(field) != Encoding::Zlib && !self.schema.file.wants_read_ahead();
        FieldLayout { is_encoded, has_stills: is_encoded, is_direct, ..FieldLayout::default() }
    }

    fn location(&self, _: usize, episode: usize) -> Result<Location> {
        self.record(episode).map(|(shard, _)| shard.location.clone())
    }

    fn block(&self, field: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        let column = &self.schema.columns[self.column_of(field)];
        let is_small = column.field.kind != FieldKind::Picture && column.row_bytes() <= MAX_SMALL_ROW_BYTES;
        Ok(if is_small { self.episodes.rows(self.episodes.of_row(row)) } else { row..row + 1 })
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for (episode, steps) in self.episodes.split(rows) {
            out.append(&mut self.read_steps(field, episode, steps, context).map_err(self.episodes.blame(episode))?);
        }
        Ok(out)
    }

    fn read_items(&self, field: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        let Some(episode) = rows.first().map(|&row| self.episodes.of_row(row)) else { return Ok(()) };
        let read = match self.encoding(field) {
            Encoding::Text | Encoding::Image => self.deliver_strings(field, episode, rows, deliver, context),
            _ => deliver_stored(self, field, rows, deliver, context),
        };
        read.map_err(|error| error.in_file(&self.shard_of(episode).0.location).in_episode(episode as i64))
    }

    fn extents(&self, field: usize, block: Range<u64>, context: &Context) -> Result<Vec<Extent>> {
        let episode = self.episodes.of_row(block.start);
        let stored = self.stored(field, episode, context)?;
        Ok(Vec::from_iter(stored.shard.extent(stored.stretch(self.stored_rows(field, episode, block)))))
    }

    fn provenance(&self, field: usize, rows: &[u64], _: &Context) -> Result<Vec<Slot>> {
        let episode = self.episodes.of_row(rows[0]);
        let (shard, first) = self.shard_of(episode);
        // A label's number depends on the other shards too.
        let tag = shard.tag().filter(|_| field < self.schema.columns.len());
        let slots = tag.map(|tag| {
            tag.after(&format!("{field} {}", episode - first)).slots(rows, self.episodes.rows(episode).start)
        });
        Ok(slots.unwrap_or_default())
    }

    fn metadata_location(&self) -> Option<Location> {
        Some(self.schema.file.clone())
    }

    fn listed_task(&self, episode: usize) -> Option<u32> {
        self.record(episode).ok().map(|(_, record)| record.task)
    }

    /// Verifies the record afresh, whatever its size.
    fn audit(&self, episode: usize, context: &Context) -> Result<()> {
        let (shard, record) = self.record(episode)?;
        record::verify(&mut Window::new(&*shard.file()?, 0, context), record.contents())
    }
}
