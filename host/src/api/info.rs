//! What a dataset holds, whatever a recipe makes of it.

use epifeed_core::{Catalog, Field, FieldKind};
use serde_json::{Map, Value, json};

use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::source::Source;

pub(crate) struct Info<'a> {
    pub source: &'a (dyn Source + 'static),
    /// With the true sizes of pictures, as far as they can be decoded.
    pub catalog: Catalog,
    /// The fields of encoded pictures.
    cameras: Vec<usize>,
}

impl<'a> Info<'a> {
    /// Decodes one picture of each camera.
    pub fn new(source: &'a (dyn Source + 'static), context: &Context) -> Result<Self> {
        let mut catalog = source.catalog().clone();
        let first = source.episodes().occupied().first().map(|&episode| episode as usize);
        let is_camera =
            |field: usize| catalog.fields[field].kind == FieldKind::Picture && source.layout(field).is_encoded;
        let cameras: Vec<usize> = (0..catalog.fields.len()).filter(|&field| is_camera(field)).collect();
        for (&field, episode) in cameras.iter().zip(first.into_iter().cycle()) {
            let stored = &mut catalog.fields[field];
            match source.measure(field, episode, context).unless_outage()? {
                Ok(size) => stored.shape[..2].copy_from_slice(&size),
                Err(error) => context.warn_every_time(&format!("the size of {:?} is not known: {error}", stored.name)),
            }
        }
        Ok(Self { source, catalog, cameras })
    }

    /// Variants of one episode count once.
    pub fn episodes(&self) -> u64 {
        self.catalog.episodes.len() as u64 / self.catalog.variants()
    }

    pub fn tasks(&self) -> &[String] {
        let tasks = self.catalog.fields.iter().find_map(|field| match &field.kind {
            FieldKind::Labels(texts) if field.name == Field::TASK => Some(&texts[..]),
            _ => None,
        });
        tasks.unwrap_or_default()
    }

    /// What `epifeed inspect --json` prints, and a loader's `info`:
    ///
    /// - `format` is the format's name. `episodes`, `variants` and `steps` are counts, and `fps` is the rate or null.
    /// - `episode_layouts` has the layouts that HDF5 files were read in, and is empty for other formats.
    /// - `split` is the RLDS split that the rest describes, and `splits` names all. Other formats have null and none.
    /// - `fields` has, for each name, the `dtype`, the `shape` of one step, whether it is a `picture`, the `names` of
    ///   its dimensions, and whether it `lacks_rows` or `has_final_row`.
    /// - `groups` has, for each of GR00T's groups, its stored `field` and its `start` and `stop` there.
    /// - `unavailable` has the reason for each field that is declared but cannot be read, and `tasks` the task texts.
    /// - `episode_list` has the `episode_index`, `name` or null, `steps` and `camera_files` of each episode and
    ///   variant.
    pub fn to_json(&self) -> Value {
        let Self { source, catalog, cameras } = self;
        let fields = catalog.fields.iter().map(|field| {
            let picture = field.kind == FieldKind::Picture;
            let described = json!({
                "dtype": field.dtype, "shape": field.shape, "picture": picture, "names": field.names,
                "lacks_rows": !field.lengths.is_empty(), "has_final_row": field.has_final_row,
            });
            (field.name.clone(), described)
        });
        let episodes = catalog.episodes.iter().enumerate().map(|(position, episode)| {
            let mut locations =
                Vec::from_iter(cameras.iter().filter_map(|&field| source.location(field, position).ok()));
            locations.dedup();
            let files = Vec::from_iter(locations.iter().map(ToString::to_string));
            let name = catalog.names.get(position);
            json!({"episode_index": episode.number, "name": name, "steps": episode.steps, "camera_files": files})
        });
        json!({
            "format": source.format(),
            "episode_layouts": source.episode_layouts(),
            "split": source.splits().map(|splits| splits.chosen),
            "splits": source.splits().map_or_else(Vec::new, |splits| splits.all),
            "episodes": self.episodes(),
            "variants": catalog.variants(),
            "steps": catalog.steps(),
            "fps": catalog.fps,
            "fields": fields.collect::<Map<_, _>>(),
            "groups": catalog.groups,
            "unavailable": catalog.unavailable,
            "tasks": self.tasks(),
            "episode_list": episodes.collect::<Value>(),
        })
    }
}
