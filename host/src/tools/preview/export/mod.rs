//! The preview as static files.
//!
//! # The format, version 1
//!
//! `FIELD` and `EPISODE` are positions in the catalog, and `STEP` counts from the episode's start. Numbers are
//! little-endian.
//!
//! - `index.html`, `*.js`, `*.css`, `*.wasm` and `licences.txt` are the site's own copy of the page and the component.
//! - `stamp` is a digest of the site, by which an open page notices that another has taken its place.
//! - `site.json` describes the site, as below.
//! - `check.json` has `findings`, each with `severity`, `episode`, `file`, `cause` and `remedy`. They are what
//!   `epifeed check` finds in the exported episodes, except that stored statistics are not compared.
//! - `tasks.json` has, for each exported episode, its tasks as positions in the labels of the field `task`.
//! - `rows/FIELD/EPISODE` has the episode's rows. A label is a `u32` position in the field's list, and free text is a
//!   JSON list.
//! - `prepared/K/EPISODE/STEP` is a picture of `inputs[K]`, as the core prepared it. It is a zlib stream of one byte D,
//!   and then of each byte of the picture less the one D before it, modulo 256. The first D bytes are as they are.
//!
//! `site.json` has these keys:
//!
//! - `version` is 1, `live` is false, `recipe_file` is null, and `stamp` repeats that file.
//! - `catalog` and `recipe` are what the component opens. `recipe_text` is the JSON that the editor starts with.
//! - `warnings` has findings as above, each also with the `subject` that names its dataset in a mixture.
//! - `dataset` and `format` are the dataset's name and its format's.
//! - `episodes` has the `position`, `number`, `steps`, `name` and first `task` of each exported episode.
//! - `inputs` has the inputs whose pictures are held, and `columns` the positions of the fields whose rows are.
//!
//! In a mixture, `catalog` is a list, and `datasets` has each one's `dataset`, `format`, `episodes`, `inputs` and
//! `columns`. Each dataset's `check.json`, `tasks.json`, `rows` and `prepared` then lie under `datasets/POSITION/`.

mod files;

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use epifeed_core::Recipe;
use serde_json::{Value, json};

use self::files::Files;
use super::{PAGE, findings, require_page, require_previewable, site};
use crate::bind::Binding;
use crate::runtime::{Context, Transcript};
use crate::storage::{IfBusy, Location, Stage, is_relative, sha256};
use crate::{Error, Result};

pub(crate) struct Export {
    root: Location,
    binding: Binding,
    transcript: Arc<Transcript>,
    context: Context,
}

impl Export {
    /// Takes a destination for [`Self::write`]. Call it first, as opening the dataset can take long.
    pub fn claim(destination: &Path) -> Result<Stage> {
        let stage = Stage::claim(destination, IfBusy::Refuse, None)?;
        require_vacant(stage.destination())?;
        Ok(stage)
    }

    pub fn open(path: &Path, recipe: &Recipe, context: &Context) -> Result<Self> {
        require_page().and_then(|()| require_previewable(recipe))?;
        let transcript = Arc::default();
        let context = context.transcribed(&transcript);
        let mut binding = Binding::open(path, recipe, None, &context)?;
        hide_paths(&mut binding);
        Ok(Self { root: Location::parse(path)?, binding, transcript, context })
    }

    fn files(&self) -> Result<Vec<Files<'_>>> {
        self.binding.datasets.iter().map(|bound| Files::new(bound, &self.context)).collect()
    }

    /// In bytes.
    pub fn estimate(&self) -> Result<u64> {
        let page = PAGE.iter().map(|(_, file)| file.len() as u64).sum::<u64>();
        Ok(page + self.files()?.iter().map(Files::estimate).sum::<Result<u64>>()?)
    }

    /// The folder appears only once it is whole. Returns the bytes written, which are at most `limit`.
    pub fn write(&self, stage: &Stage, limit: u64) -> Result<u64> {
        let mut written = 0;
        let digest = RefCell::new(String::new());
        let mut put = |name: &str, bytes: &[u8]| {
            digest.replace_with(|earlier| sha256(format!("{earlier}{}", sha256(bytes)).as_bytes()));
            written += bytes.len() as u64;
            Self::require_within(written, limit)?;
            self.context.check()?;
            stage.put(name, bytes)
        };

        PAGE.iter().try_for_each(|(name, bytes)| put(name, bytes))?;
        let datasets = self.files()?;
        for (position, files) in datasets.iter().enumerate() {
            let folder =
                self.binding.recipe.datasets.as_ref().map_or(String::new(), |_| format!("datasets/{position}/"));
            files.write(&mut |name, bytes| put(&format!("{folder}{name}"), bytes))?;
        }
        // A digest of all that the site holds, so that a page or a cache never takes another export's files for these.
        let mut site = self.site(&datasets)?;
        let stamp = sha256(format!("{}{site}", digest.borrow()).as_bytes());
        put("stamp", stamp.as_bytes())?;
        site["stamp"] = stamp.into();
        put("site.json", site.to_string().as_bytes())?;
        // Something may have appeared there while we wrote.
        require_vacant(stage.destination())?;
        stage.commit()?;
        Ok(written)
    }

    fn site(&self, datasets: &[Files]) -> Result<Value> {
        let members = self.binding.recipe.datasets.as_deref().unwrap_or_default();
        // A subject has the path that the user's recipe gave.
        let warnings = self.transcript.warnings().into_iter().map(|mut warning| {
            let position = self.binding.datasets.iter().position(|dataset| dataset.label == warning.subject);
            warning.subject = position.and_then(|at| Some(members.get(at)?.label(at).into()));
            findings::warning(&warning, &self.root)
        });
        let own = json!({
            "live": false, "dataset": self.root.file_name().to_string_lossy(), "recipe_file": null,
            "recipe_text": format!("{:#}", self.settings()), "warnings": Value::from_iter(warnings),
        });
        let descriptions = datasets.iter().map(Files::description).collect::<Result<_>>()?;
        Ok(site::assemble(site::resolved(&self.binding), descriptions, own))
    }

    /// The recipe without its defaults, and with every field that it reads.
    fn settings(&self) -> Value {
        let mut own = self.binding.datasets.iter().map(|bound| {
            let mut listed = bound.recipe.clone();
            listed.fields = Some(listed.fields_of(&bound.catalog));
            listed.settings()
        });
        let Some(members) = &self.binding.recipe.datasets else { return own.next().unwrap_or_default() };
        let entries = members.iter().zip(own).map(|(member, settings)| {
            site::merge([json!({"path": member.path, "weight": member.weight, "absent": member.absent}), settings])
        });
        site::merge([self.binding.recipe.settings(), json!({"datasets": Value::from_iter(entries)})])
    }

    pub fn require_within(bytes: u64, limit: u64) -> Result<()> {
        if bytes > limit {
            let refusal = Error::usage(format!("the export would take over {} MB", limit as f64 / 1e6));
            return Err(refusal.with_remedy("choose fewer --episodes or a smaller `resize`, or raise --max-mb"));
        }
        Ok(())
    }
}

/// An export names no path of the machine that made it.
fn hide_paths(binding: &mut Binding) {
    binding.datasets.iter_mut().for_each(|dataset| dataset.catalog.unavailable.clear());
    let Some(members) = &mut binding.recipe.datasets else { return };
    for (position, dataset) in binding.datasets.iter().enumerate() {
        if !is_relative(Path::new(&members[position].path)) {
            let name = dataset.location.file_name().to_string_lossy().into_owned();
            let is_taken = members.iter().any(|member| member.path == name);
            members[position].path = if is_taken { format!("{position}/{name}") } else { name };
        }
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
