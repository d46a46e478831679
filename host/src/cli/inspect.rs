use std::sync::Arc;

use epifeed_core::FieldKind;
use serde_json::{Map, Value, json};

use super::{Input, Terminal};
use crate::Result;
use crate::error::UnlessOutage;
use crate::runtime::Observer;

/// Show a dataset's format, episodes and fields
#[derive(clap::Args)]
pub(super) struct Inspect {
    #[command(flatten)]
    input: Input,
    /// Print JSON, with each episode's number, length and files
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(&self, terminal: &Arc<Terminal>) -> Result<()> {
        let context = self.input.context(terminal)?;
        let source = self.input.open(&self.input.choices(), &context)?;
        let mut catalog = source.catalog().clone();
        let first = source.episodes().occupied().first().map(|&episode| episode as usize);
        let is_camera =
            |field: usize| source.catalog().fields[field].kind == FieldKind::Picture && source.layout(field).is_encoded;
        let cameras: Vec<usize> = (0..catalog.fields.len()).filter(|&field| is_camera(field)).collect();
        for (&field, episode) in cameras.iter().zip(first.into_iter().cycle()) {
            match source.measure(field, episode, &context).unless_outage()? {
                Ok(size) => catalog.fields[field].shape[..2].copy_from_slice(&size),
                Err(error) => {
                    terminal.warning(&format!("the size of {:?} is not known: {error}", catalog.fields[field].name))
                }
            }
        }
        let tasks = catalog.fields.iter().find_map(|field| match &field.kind {
            FieldKind::Labels(texts) if field.name == epifeed_core::Field::TASK => Some(&texts[..]),
            _ => None,
        });

        let episode_count = catalog.episodes.len() as u64 / catalog.variants();
        if self.json {
            let fields = catalog.fields.iter().map(|field| {
                let picture = field.kind == FieldKind::Picture;
                let described = json!({
                    "dtype": field.dtype, "shape": field.shape, "picture": picture, "names": field.names,
                    "lacks_rows": !field.lengths.is_empty(), "has_final_row": field.has_final_row,
                });
                (field.name.clone(), described)
            });
            let episodes = catalog.episodes.iter().enumerate().map(|(position, episode)| {
                let mut locations: Vec<_> =
                    cameras.iter().filter_map(|&field| source.location(field, position).ok()).collect();
                locations.dedup();
                let locations: Vec<_> = locations.iter().map(ToString::to_string).collect();
                json!({"episode_index": episode.number, "name": catalog.names.get(position), "steps": episode.steps, "camera_files": locations})
            });
            let report = json!({
                "format": source.format(),
                "episode_layouts": source.episode_layouts(),
                "episodes": episode_count,
                "variants": catalog.variants(),
                "steps": catalog.steps(),
                "fps": catalog.fps,
                "fields": fields.collect::<Map<_, _>>(),
                "unavailable": catalog.unavailable,
                "tasks": tasks.unwrap_or_default(),
                "episode_list": episodes.collect::<Value>(),
            });
            return terminal.print(&format!("{report:#}"));
        }

        let lengths = || catalog.episodes.iter().map(|episode| episode.steps);
        let spread = lengths().min().zip(lengths().max()).filter(|_| catalog.episodes.len() > 1);
        let mut summary = vec![
            ["format".into(), source.format().into()],
            ["episodes".into(), episode_count.to_string()],
            [
                "steps".into(),
                format!(
                    "{}{}",
                    catalog.steps(),
                    spread.map_or(String::new(), |(min, max)| format!(" ({min} to {max} an episode)"))
                ),
            ],
        ];
        summary.splice(1..1, source.episode_layouts().iter().map(|layout| ["episode layout".into(), layout.clone()]));
        summary.extend((catalog.variants() > 1).then(|| ["variants".into(), catalog.variants().to_string()]));
        summary.extend(catalog.fps.map(|fps| ["fps".into(), ((fps * 1000.0).round() / 1000.0).to_string()]));
        summary.extend(
            tasks.and_then(|tasks| Some(["tasks".into(), format!("{}, such as {:?}", tasks.len(), tasks.first()?)])),
        );
        terminal.table(&summary)?;
        terminal.print("")?;
        let fields = catalog.fields.iter().map(|field| {
            let notes = [
                (field.kind == FieldKind::Picture, "picture"),
                (field.per_episode, "one an episode"),
                (!field.lengths.is_empty(), "lacks some rows"),
                (field.has_final_row, "has a final row"),
            ];
            let notes: Vec<&str> = notes.iter().filter_map(|&(holds, note)| holds.then_some(note)).collect();
            [field.name.clone(), field.dtype.to_string(), format!("{:?}", field.shape), notes.join(", ")]
        });
        terminal.table(
            &[["field", "dtype", "shape", ""].map(String::from)].into_iter().chain(fields).collect::<Vec<_>>(),
        )?;
        catalog
            .unavailable
            .iter()
            .try_for_each(|(name, reason)| terminal.print(&format!("\n{name} cannot be read: {reason}")))
    }
}
