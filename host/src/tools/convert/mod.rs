//! Converting any dataset to a Diffusion Policy replay buffer.
//!
//! Each task decodes a keyframe interval or chunk, and passes its pictures through the same `prepare` as a loader does.
//! One idle video decoder is kept for each thread, so memory does not grow with the number of files. The number of
//! threads changes no chunk, but only the order of a zip's entries.
//!
//! The source's `meta` is copied whole, but attributes outside it are not. Text becomes an int32 array of positions in
//! the `texts` of the buffer's notes.
//!
//! The command replaces a buffer only with `--overwrite`, while the drop-in's functions replace as the original's do.
//! Neither replaces anything but a zarr group. A zip is replaced whole. The drop-in's copy of a buffer into NumPy
//! arrays drops the notes.

mod columns;
mod pipeline;
mod task;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::columns::Column;
pub(crate) use self::task::ConvertTask;
use crate::codecs::video::VideoReader;
use crate::formats::Choices;
use crate::formats::replay_buffer::{EPISODE_ENDS, NOTES, Notes, Sink, Staged, Writer};
use crate::formats::zarr::{self, Store};
use crate::runtime::tasks::TaskRunner;
use crate::runtime::{Context, Options};
use crate::source::Source;
use crate::storage::{self, Location};
use crate::{Error, Result, formats};

/// What to convert, and how. Compressors are short names or numcodecs configurations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// As the recipe's key of this name.
    pub episode_layout: Option<String>,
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
    context: Context,
    encode_threads: usize,
    /// Where the work is done, if not here.
    pub(crate) runner: Option<Box<dyn TaskRunner>>,
}

impl Conversion {
    /// `options.threads` decode.
    pub fn new(path: &Path, settings: Settings, options: &Options) -> Result<Self> {
        let context = options.context()?;
        let encode_threads = Options { threads: settings.encode_threads, ..options.clone() }.context()?.threads();
        let choices = Choices::of_layout(settings.episode_layout.clone());
        let source = formats::open(&Location::parse(path)?, &choices, &VideoReader::for_one_pass(), &context)?;
        let columns = columns::choose(&*source, &settings, &context)?;
        Ok(Self { source, columns, settings, context, encode_threads, runner: None })
    }

    pub(crate) fn source(&self) -> &dyn Source {
        &*self.source
    }

    /// The store of the replay buffer that is being converted, if it is or holds one.
    fn source_store(&self) -> Option<&Arc<dyn Store>> {
        formats::replay_buffer_of(&*self.source).map(|buffer| &buffer.store)
    }

    pub fn steps(&self) -> u64 {
        self.source.catalog().steps()
    }

    pub fn episodes(&self) -> usize {
        self.source.catalog().episodes.len()
    }

    pub fn write_to_path(&self, path: &Path, overwrite: bool) -> Result<()> {
        let destination = storage::destination(path)?;
        let nearest = destination.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let in_store = |key| self.source_store()?.location(key);
        let groups = ["data", "meta"].into_iter().filter_map(|group| in_store(group)?.real_path());
        if groups.filter(|group| group.is_dir()).any(|group| nearest.starts_with(group)) {
            let refusal = Error::usage("this lies inside the dataset that is being converted");
            return Err(refusal.in_file(&destination).with_remedy("choose another path"));
        }
        let staged = Staged::new(path, overwrite, &self.context)?;
        let episodes = self.source.episodes().occupied();
        let of_field = |field| episodes.iter().filter_map(move |&at| self.source.location(field, at as usize).ok());
        let mut inputs: Vec<_> = (0..self.source.catalog().fields.len()).flat_map(of_field).collect();
        inputs.extend(in_store(EPISODE_ENDS));
        inputs.dedup();
        let is_replaced =
            |input: &Location| input.real_path().is_some_and(|input| input.starts_with(staged.destination()));
        if staged.destination().exists() && inputs.iter().any(is_replaced) {
            let refusal = Error::usage("the dataset that is being converted lies here");
            return Err(refusal.in_file(staged.destination()).with_remedy("choose another path"));
        }
        self.write(Box::new(staged))
    }

    /// A sink that is not staged, such as a Python store other than a folder, is written in place. A failure there
    /// loses the buffer that it held, and still leaves nothing that opens.
    pub fn write(&self, sink: Box<dyn Sink>) -> Result<()> {
        let writer = Writer::new(sink, &self.context);
        let source = &*self.source;
        let jobs = self.jobs()?;
        let mut attributes = json!({});
        if let Some(store) = self.source_store() {
            let paths =
                zarr::array_names(&**store, "meta", &self.context)?.into_iter().map(|name| format!("meta/{name}"));
            paths.filter(|path| path != EPISODE_ENDS).try_for_each(|path| writer.copy(store, &path))?;
            attributes =
                Some(zarr::meta_attributes(&**store, &self.context)?).filter(Value::is_object).unwrap_or(attributes);
        }
        self.columns.iter().try_for_each(|column| writer.declare(&column.array))?;
        match &self.runner {
            Some(runner) => self.hand_out(&**runner, &jobs, &writer)?,
            None => self.transcode(&jobs, &writer)?,
        }

        let fields = self.columns.iter().map(|column| column.field.clone()).collect();
        attributes[NOTES] = json!(Notes::of(&epifeed_core::Catalog { fields, ..source.catalog().clone() }));
        let ends = source.catalog().episodes.iter().scan(0, |end, episode| {
            *end += episode.steps;
            Some(*end)
        });
        let ends = Vec::from_iter(ends);
        writer.finish(&ends, &attributes)
    }
}
