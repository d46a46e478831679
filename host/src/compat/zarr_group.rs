//! A replay buffer's arrays by name, for callers that choose their own rows.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::codecs::grid::byte_count;
use crate::formats::replay_buffer::episode_ends;
use crate::formats::zarr::{self, Array, Store};
use crate::runtime::{Context, Options, Recent};
use crate::storage::{DiskCache, Location, Shelf};
use crate::{Error, Result};

const DEFAULT_CACHE_BYTES: u64 = 256 << 20;
/// Less than this decodes sooner than another thread wakes.
const LEAST_SHARED_BYTES: usize = 256 << 10;

/// Smaller rows are read from the dataset as fast as from the disk cache.
const LEAST_SHELVED_ROW_BYTES: u64 = 4096;

pub struct Group {
    store: Arc<dyn Store>,
    /// By path. An error says why a sound array cannot be read.
    arrays: BTreeMap<String, Result<Array>>,
    /// Blocks of which a read used only a part, by path and first row.
    blocks: Option<Recent<(String, u64), Vec<u8>>>,
    /// By path, the arrays' places in the disk cache.
    shelves: BTreeMap<String, Shelf>,
    context: Context,
    /// Nowhere, unless it was opened by its location.
    location: Location,
}

impl Group {
    pub fn open_at(location: &Location, options: &Options) -> Result<Self> {
        let disk = DiskCache::open(options, &options.context()?)?.map(|disk| disk.dataset(location, String::new()));
        location.pinning(|location| {
            let group = Self::open(zarr::open_store(location, &options.context()?)?, options)?;
            let is_large = |array: &Array| {
                array.shape.len() > 1 && byte_count(&array.shape[1..], array.dtype) > LEAST_SHELVED_ROW_BYTES
            };
            let large = group.arrays.iter().filter(|(_, array)| array.as_ref().is_ok_and(is_large));
            let shelves = large.filter_map(|(path, _)| Some((path.clone(), disk.as_ref()?.shelf(path, "as stored"))));
            Ok(Self { location: location.clone(), shelves: shelves.collect(), ..group })
        })
    }

    pub fn open(store: Arc<dyn Store>, options: &Options) -> Result<Self> {
        let context = options.context()?;
        let mut arrays = BTreeMap::new();
        episode_ends(&store, &context)?;
        for group in ["data", "meta"] {
            for path in zarr::array_names(&*store, group, &context)?.into_iter().map(|name| format!("{group}/{name}")) {
                arrays.insert(path.clone(), Array::open(&store, &path, &context)?);
            }
        }
        let budget = options.cache_bytes.unwrap_or(DEFAULT_CACHE_BYTES) as usize;
        Ok(Self {
            store,
            arrays,
            blocks: (budget > 0).then(|| Recent::new(budget)),
            shelves: BTreeMap::new(),
            context,
            location: Location::default(),
        })
    }

    /// When its files on disk were opened, in nanoseconds since 1970.
    pub fn pinned_at(&self) -> Option<i128> {
        self.location.pinned_at()
    }

    /// Refuses each file that has changed since then, as the process that gave the time does.
    pub fn pin_at(&self, time: i128) {
        self.location.pin_at(time);
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.arrays.keys()
    }

    /// The attributes of `meta`, or null.
    pub fn attributes(&self) -> Result<Value> {
        zarr::meta_attributes(&*self.store, &self.context)
    }

    fn array(&self, path: &str) -> Result<&Array> {
        let found = self.arrays.get(path).ok_or_else(|| Error::usage(format!("there is no array {path:?}")))?;
        found.as_ref().map_err(Error::clone)
    }

    /// An array's `dtype`, `shape`, `chunks` and `compressor`.
    pub fn describe(&self, path: &str) -> Result<Value> {
        let Array { dtype, shape, chunk, metadata, .. } = self.array(path)?;
        Ok(json!({"dtype": dtype, "shape": shape, "chunks": chunk, "compressor": metadata["compressor"]}))
    }

    /// Fills `out` with these rows, decoding on the calling thread if it is to be `alone`.
    /// An array without axes has one row.
    pub fn take(&self, path: &str, rows: &[u64], mut out: &mut [u8], alone: bool) -> Result<()> {
        let array = self.array(path)?;
        let (&count, row_shape) = array.shape.split_first().unwrap_or((&1, &[]));
        let row_bytes = byte_count(row_shape, array.dtype) as usize;
        if rows.iter().any(|&row| row >= count) || Some(out.len()) != rows.len().checked_mul(row_bytes) {
            return Err(Error::usage(format!("{path} has no such rows")));
        }
        let block_of = |row: u64| if array.shape.is_empty() { 0..1 } else { array.block(row) };
        let runs: Vec<&[u64]> = rows.chunk_by(|&a, &b| block_of(a).contains(&b)).collect();
        let threads = if alone || out.len() < LEAST_SHARED_BYTES { 1 } else { self.context.parallelism() };
        let read = |run: &&[u64], context: &_| {
            let block = block_of(run[0]);
            let load = || match self.shelves.get(path) {
                Some(shelf) => read_through(shelf, array, block.clone(), context),
                None if array.shape.is_empty() => array.read_scalar(context),
                None => array.read(block.clone(), context),
            };
            match self.blocks.as_ref().filter(|_| (run.len() as u64) < block.end - block.start) {
                Some(blocks) => blocks.get(&(path.into(), block.start), context, load, Vec::len),
                None => load().map(Arc::new),
            }
        };
        let mut served = runs.iter();
        self.context.with_parallelism(threads).stream("", &runs, read, |bytes| {
            let run = served.next().expect("one result for each run");
            let first = block_of(run[0]).start;
            for stretch in run.chunk_by(|a, b| a + 1 == *b) {
                let part = out.split_off_mut(..stretch.len() * row_bytes).expect("the length was checked");
                part.copy_from_slice(&bytes[(stretch[0] - first) as usize * row_bytes..][..part.len()]);
            }
            Ok(())
        })
    }
}

/// A block from the disk cache, or else from the array and then into the disk cache.
fn read_through(shelf: &Shelf, array: &Array, block: Range<u64>, context: &Context) -> Result<Vec<u8>> {
    let rows = Vec::from_iter(block.clone());
    let slots = array.provenance(&rows, context)?;
    let mut found = Vec::new();
    shelf.read(&slots, |_, entry| found.push(entry), context);
    if found.len() == rows.len() {
        return Ok(found.concat());
    }
    let bytes = array.read(block, context)?;
    let mut writer = shelf.writer(&slots, context);
    iter::zip(&slots, bytes.chunks(bytes.len() / rows.len()))
        .for_each(|(slot, row)| writer.add(slot.row, || row.into()));
    Ok(bytes)
}
