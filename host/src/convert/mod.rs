//! Converting any dataset to a Diffusion Policy replay buffer.

mod columns;
mod pipeline;
mod task;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::columns::Column;
pub(crate) use self::task::Task;
use crate::cluster::{Cluster, Spread};
use crate::formats::replay_buffer::{EPISODE_ENDS, NOTES, Notes};
use crate::formats::zarr::{self, Sink, Staged, Writer};
use crate::parallel::Crew;
use crate::source::Source;
use crate::{Error, Options, Result, files, formats};

/// What to convert, and how. Compressors are short names or numcodecs configurations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Fields other than cameras. Absent: all. So for `cameras`.
    pub keys: Option<Vec<String>>,
    pub cameras: Option<Vec<String>>,
    /// Height and width, for the cameras that `sizes` does not name.
    pub size: Option<[u32; 2]>,
    pub sizes: BTreeMap<String, [u32; 2]>,
    pub compressor: Option<String>,
    pub image_compressor: Option<String>,
    pub encode_threads: Option<usize>,
    /// The most chunks that wait between decoding and encoding.
    pub max_inflight: Option<usize>,
    pub verify: bool,
    /// Diffusion Policy's own layout: only videos are cameras, and every other array is one chunk.
    pub as_original: bool,
}

/// A dataset and its settings, checked before anything is written.
pub struct Conversion {
    source: Arc<dyn Source>,
    columns: Vec<Column>,
    settings: Settings,
    options: Options,
    crew: Crew,
    encode_threads: usize,
    spread: Option<Spread>,
}

impl Conversion {
    /// `options.threads` decode.
    pub fn new(path: &Path, settings: Settings, options: &Options) -> Result<Self> {
        let crew = options.crew()?;
        let encode_threads = Options { threads: settings.encode_threads, ..options.clone() }.crew()?.threads;
        let source = formats::open(&files::absolute(path)?, &crew)?;
        let columns = columns::choose(&*source, &settings, &crew)?;
        Ok(Self { source, columns, settings, options: options.clone(), crew, encode_threads, spread: None })
    }

    /// `path` is the one that it was made with.
    pub(crate) fn spread_over(
        &mut self,
        cluster: Option<&Arc<dyn Cluster>>,
        address: Option<&str>,
        path: &Path,
    ) -> Result<()> {
        Spread::new(cluster, address, path, &*self.source).map(|spread| self.spread = spread)
    }

    pub fn steps(&self) -> u64 {
        self.source.catalog().steps()
    }

    pub fn episodes(&self) -> usize {
        self.source.catalog().episodes.len()
    }

    pub fn write_to_path(&self, path: &Path, overwrite: bool) -> Result<()> {
        let destination = files::destination(path)?;
        let nearest = destination.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let groups =
            self.source.zarr_store().into_iter().flat_map(|store| ["data", "meta"].map(|group| store.locate(group)));
        if groups.filter_map(|group| group.canonicalize().ok()).any(|group| nearest.starts_with(group)) {
            let refusal = Error::usage("this lies inside the dataset that is being converted");
            return Err(refusal.in_file(&destination).with_remedy("choose another path"));
        }
        let staged = Staged::new(path, overwrite)?;
        let episodes = self.source.episodes().occupied();
        let of_field = |field| episodes.iter().filter_map(move |&at| self.source.location(field, at as usize).ok());
        let mut inputs: Vec<_> = (0..self.source.catalog().fields.len()).flat_map(of_field).collect();
        inputs.extend(self.source.zarr_store().map(|store| store.on_disk(EPISODE_ENDS)));
        inputs.dedup();
        let is_replaced =
            |input: &Path| input.canonicalize().is_ok_and(|input| input.starts_with(staged.destination()));
        if staged.destination().exists() && inputs.iter().any(|input| is_replaced(input)) {
            let refusal = Error::usage("the dataset that is being converted lies here");
            return Err(refusal.in_file(staged.destination()).with_remedy("choose another path"));
        }
        self.write(Box::new(staged))
    }

    pub fn write(&self, sink: Box<dyn Sink>) -> Result<()> {
        self.crew.watch.attend(|| self.write_attended(sink))
    }

    fn write_attended(&self, sink: Box<dyn Sink>) -> Result<()> {
        let (writer, source) = (Writer::new(sink, &self.options)?, &*self.source);
        let (jobs, mut attributes) = (self.jobs()?, json!({}));
        if let Some(store) = source.zarr_store() {
            let paths = zarr::array_names(store, "meta")?.into_iter().map(|name| format!("meta/{name}"));
            paths.filter(|path| path != EPISODE_ENDS).try_for_each(|path| writer.copy(store, &path))?;
            attributes = Some(zarr::meta_attributes(store)?).filter(Value::is_object).unwrap_or(attributes);
        }
        self.columns.iter().try_for_each(|column| writer.declare(&column.array))?;
        match &self.spread {
            Some(spread) => self.pump_through(spread, &jobs, &writer)?,
            None => self.pump(&jobs, &writer)?,
        }

        let fields = self.columns.iter().map(|column| column.field.clone()).collect();
        attributes[NOTES] = json!(Notes::of(&epifeed_core::Catalog { fields, ..source.catalog().clone() }));
        let ends: Vec<u64> = (0..self.episodes()).map(|episode| source.episodes().rows(episode).end).collect();
        writer.finish(&ends, &attributes)
    }
}
