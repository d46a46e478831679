//! A dataset in memory that counts its decodes, and can be damaged or held up.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind};

use crate::runtime::Context;
use crate::runtime::sync::lock;
use crate::source::{Deliver, Episodes, FieldLayout, Item, Source};
use crate::storage::Location;
use crate::{Error, Result};

pub const EPISODES: u64 = 8;
pub const STEPS: u64 = 32;
pub const ROWS: u64 = EPISODES * STEPS;
pub const BLOCK_ROWS: u64 = 4;
const SIDE: u64 = 128;
pub const PICTURE_BYTES: u64 = SIDE * SIDE * 3;
const ROW_FIELD: usize = 1;
const CLOUD_FIELD: usize = 3;

/// Every byte of a row's picture.
pub fn level(row: u64) -> u8 {
    (row % 251) as u8
}

#[derive(Default)]
pub struct Probe {
    /// The rows of each decode of pictures, in the order in which they began.
    pub decodes: Mutex<Vec<Vec<u64>>>,
    /// The field and the first row of each read of numbers.
    pub table_reads: Mutex<Vec<(usize, u64)>>,
}

type Hook = Box<dyn Fn(u64, &Context) -> Result<()> + Send + Sync>;

pub struct TestSource {
    catalog: Catalog,
    episodes: Episodes,
    pub probe: Arc<Probe>,
    before_decoding: Hook,
}

impl TestSource {
    pub fn sound() -> Self {
        Self::with_hook(|_, _| Ok(()))
    }

    pub fn damaged_at(is_damaged: fn(u64) -> bool) -> Self {
        Self::with_hook(move |row, _| if is_damaged(row) { Err(Error::damaged("test", row)) } else { Ok(()) })
    }

    /// `before_decoding` is called with each row of the camera or the cloud that is about to be decoded.
    pub fn with_hook(before_decoding: impl Fn(u64, &Context) -> Result<()> + Send + Sync + 'static) -> Self {
        let tasks = FieldKind::Labels(vec!["lift".into(), "put down".into()]);
        let catalog = Catalog {
            episodes: (0..EPISODES as i64).map(|number| Episode { number, steps: STEPS }).collect(),
            fields: vec![
                Field::new("camera", Dtype::Uint8, &[SIDE, SIDE, 3], FieldKind::Picture),
                Field::new("row", Dtype::Int64, &[], FieldKind::Array),
                Field::new(Field::TASK, Dtype::Text, &[], tasks),
                Field::new("cloud", Dtype::Uint8, &[PICTURE_BYTES], FieldKind::Array),
            ],
            ..Catalog::default()
        };
        let episodes = Episodes::new(&catalog.episodes);
        Self { catalog, episodes, probe: Arc::default(), before_decoding: Box::new(before_decoding) }
    }

    pub fn with_episodes(mut self, count: i64) -> Self {
        self.catalog.episodes = (0..count).map(|number| Episode { number, steps: STEPS }).collect();
        Self { episodes: Episodes::new(&self.catalog.episodes), ..self }
    }
}

impl Source for TestSource {
    fn format(&self) -> &'static str {
        "test"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn episodes(&self) -> &Episodes {
        &self.episodes
    }

    fn layout(&self, _: usize) -> FieldLayout {
        FieldLayout { has_one_location: true, ..FieldLayout::default() }
    }

    fn location(&self, _: usize, _: usize) -> Result<Location> {
        Ok(Location::default())
    }

    fn block(&self, _: usize, row: u64, _: &Context) -> Result<Range<u64>> {
        let start = row - row % BLOCK_ROWS;
        Ok(start..start + BLOCK_ROWS)
    }

    fn read_rows(&self, field: usize, rows: Range<u64>, context: &Context) -> Result<Vec<u8>> {
        if field == CLOUD_FIELD {
            rows.clone().try_for_each(|row| (self.before_decoding)(row, context))?;
            return Ok(Vec::from_iter(rows.map(|row| vec![level(row); PICTURE_BYTES as usize])).concat());
        }
        lock(&self.probe.table_reads).push((field, rows.start));
        Ok(match field {
            ROW_FIELD => rows.flat_map(u64::to_le_bytes).collect(),
            _ => rows.flat_map(|row| (row as u32 % 2).to_le_bytes()).collect(),
        })
    }

    fn read_items(&self, _: usize, rows: &[u64], deliver: &mut Deliver, context: &Context) -> Result<()> {
        lock(&self.probe.decodes).push(rows.into());
        for &row in rows {
            (self.before_decoding)(row, context)?;
            let picture = vec![level(row); PICTURE_BYTES as usize];
            deliver(row, Item::Frame(&Frame::packed(&picture, Dtype::Uint8, [SIDE as u32, SIDE as u32, 3])))?;
        }
        Ok(())
    }
}
