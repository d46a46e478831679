//! What a live site is made of: its recipe as the disk had it, and that recipe's datasets.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use epifeed_core::Recipe;
use serde_json::{Value, json};

use super::damage::Exclusion;
use super::http::culprit;
use super::open_dataset::OpenDataset;
use super::{findings, require_previewable, site};
use crate::bind::{self, Binding, UnboundDataset};
use crate::codecs::video::DecoderPool;
use crate::runtime::{Context, Severity, Transcript, Warning};
use crate::storage::{Location, MAX_WHOLE_BYTES, sha256};
use crate::{Error, Result};

/// The command's arguments, as the user typed them.
pub(crate) struct Invocation {
    pub dataset: PathBuf,
    pub recipe_file: Option<PathBuf>,
    pub episode_layout: Option<String>,
}

impl Invocation {
    /// Without a file, a recipe's paths start from the working directory.
    fn file(&self) -> Result<Location> {
        Location::parse(self.recipe_file.as_deref().unwrap_or(Path::new("recipe.toml")))
    }

    fn parse(&self, text: &str) -> Result<Recipe> {
        let recipe = bind::parse_recipe(text, &self.file()?.parent())?;
        require_previewable(&recipe)?;
        bind::with_episode_layout(recipe, self.episode_layout.as_deref())
    }
}

/// A recipe's text, and a digest of each file that it names.
#[derive(Clone, PartialEq)]
pub(super) struct OnDisk {
    text: Result<String>,
    files: Vec<(String, Option<String>)>,
}

impl OnDisk {
    /// A pipe gives its text only once, so that of `earlier` stands.
    pub fn read(invocation: &Invocation, earlier: Option<&Self>, context: &Context) -> Self {
        let text = invocation.file().and_then(|file| match earlier {
            _ if invocation.recipe_file.is_none() => Ok(String::new()),
            Some(earlier) if file.is_pipe() => earlier.text.clone(),
            _ => bind::read_recipe_text(&file, context),
        });
        let mut recipe = text.clone().and_then(|text| invocation.parse(&text)).unwrap_or_default();
        let digest = |path: &str| {
            let file = Location::parse(path).ok().filter(|file| !file.is_pipe())?;
            Some(sha256(&file.read(MAX_WHOLE_BYTES, context).ok()?))
        };
        Self {
            text,
            files: bind::named_files(&mut recipe).into_iter().map(|path| (path.clone(), digest(path))).collect(),
        }
    }
}

pub(super) struct ServedSite {
    pub on_disk: OnDisk,
    /// Tells this site from every other, so that a page never takes one's rows for another's.
    pub stamp: String,
    pub site: Value,
    /// One for each of the recipe's `datasets`, or a lone one.
    pub datasets: Vec<Arc<OpenDataset>>,
    /// The `path` of each of `datasets`.
    paths: Vec<String>,
}

impl ServedSite {
    /// Those of `earlier` that the recipe would open alike are not opened again.
    pub fn open(
        invocation: &Invocation,
        on_disk: OnDisk,
        earlier: &[Arc<OpenDataset>],
        context: &Context,
    ) -> Result<Self> {
        let file = invocation.file()?;
        let text = on_disk.text.clone().map_err(Error::usage)?;
        let recipe = invocation.parse(&text).map_err(|error| error.in_file(&file))?;
        let transcript = Arc::default();
        if invocation.recipe_file.is_some() {
            bind::warn_if_empty(&text, &file, &context.transcribed(&transcript));
        }

        let decoders = DecoderPool::for_sampling(recipe.members().len());
        let mut datasets = Vec::new();
        let (binding, resolved) = resolve(&invocation.dataset, &recipe, &transcript, context, |unbound, context| {
            let kept = earlier.iter().find(|dataset| dataset.is_opened_as(unbound));
            let dataset =
                kept.cloned().map_or_else(|| OpenDataset::open(unbound, &decoders, context).map(Arc::new), Ok)?;
            datasets.push(dataset.clone());
            Ok((datasets.len() - 1, dataset))
        })?;

        let stamp = new_stamp();
        let paths = paths_of(&recipe);
        let own = json!({
            "live": true, "stamp": stamp, "dataset": invocation.dataset.to_string_lossy(),
            "episode_layout": invocation.episode_layout,
            "recipe_file": invocation.recipe_file.as_deref().map(Path::to_string_lossy),
            "recipe_folder": PathBuf::from(file.parent()).to_string_lossy(),
            "recipe_text": if invocation.recipe_file.is_some() { text } else { every_field(&binding) },
        });
        let descriptions = datasets.iter().map(|dataset| dataset.description.clone()).collect();
        let site = site::assemble(resolved, descriptions, own);
        Ok(Self { on_disk, stamp, site, datasets, paths })
    }

    /// The same datasets, with a recipe that could not be opened and the reason, for the user to mend in the page.
    pub fn refusing(&self, on_disk: OnDisk, error: &Error) -> Self {
        let stamp = new_stamp();
        let text = on_disk.text.as_ref().map_or_else(|_| self.site["recipe_text"].clone(), |text| json!(text));
        // The page looks for the key at the start of the message.
        let message = if on_disk.text.is_ok() { without_file(error) } else { error.to_string() };
        let refusal = json!({"kind": culprit(error), "message": message});
        let own = json!({"stamp": stamp, "recipe_text": text, "recipe": null, "refusal": refusal});
        let site = site::merge([self.site.clone(), own]);
        Self { on_disk, stamp, site, datasets: self.datasets.clone(), paths: self.paths.clone() }
    }

    pub fn is_refusal(&self) -> bool {
        self.site.get("refusal").is_some()
    }

    /// Those of opening the datasets, and of reading them so far.
    pub fn read_warnings(&self, invocation: &Invocation) -> Result<Value> {
        describe_warnings(self.datasets.iter().flat_map(|dataset| dataset.transcript.warnings()), &invocation.dataset)
    }

    /// Whoever reaches the server can send one, so it may name nothing that the user's own recipe does not.
    pub fn resolve_edited(&self, invocation: &Invocation, text: &str, context: &Context) -> Result<Value> {
        let mut recipe = invocation.parse(text)?;
        let is_served = |file: &&mut String| self.on_disk.files.iter().any(|(served, _)| served == *file);
        let paths = paths_of(&recipe);
        if !bind::named_files(&mut recipe).iter().all(is_served) {
            let refusal = Error::usage("an edited recipe may name only the files that the served one names");
            return Err(refusal.with_remedy("put the file in the recipe on disk, and reload"));
        }
        if paths.is_empty() != self.paths.is_empty() || paths.iter().any(|path| !self.paths.contains(path)) {
            let refusal = Error::usage("datasets: an edited recipe may read only those that the served one reads");
            return Err(refusal.with_remedy("change the recipe on disk, and reload"));
        }
        let find = |unbound: UnboundDataset, _: &Context| {
            // A mixture may list one path twice, with different episodes.
            let alike = self.datasets.iter().position(|dataset| dataset.is_opened_as(unbound));
            let position = alike.or_else(|| self.datasets.iter().position(|dataset| dataset.holds(unbound)));
            let position = position.ok_or_else(|| {
                Error::usage("episode_layout: the dataset was opened with another")
                    .with_remedy("change the recipe on disk, and reload")
            })?;
            Ok((position, self.datasets[position].clone()))
        };
        Ok(resolve(&invocation.dataset, &recipe, &Arc::default(), context, find)?.1)
    }
}

/// `find` gives each of the recipe's datasets, with its position in the site. Also returns what the page samples with.
fn resolve(
    root: &Path,
    recipe: &Recipe,
    transcript: &Arc<Transcript>,
    context: &Context,
    mut find: impl FnMut(UnboundDataset, &Context) -> Result<(usize, Arc<OpenDataset>)>,
) -> Result<(Binding, Value)> {
    let mut positions = Vec::new();
    let mut exclusions = Vec::new();
    let binding = Binding::open_each(root, recipe, &context.transcribed(transcript), |unbound, storage, context| {
        let (position, dataset) = find(unbound, context)?;
        let outcome = dataset.damage.bind_around(&dataset.source, unbound, storage, context);
        let meets_damage =
            outcome.as_ref().map_or_else(Error::is_bad_data, |(_, exclusion)| !exclusion.keys.is_empty());
        if meets_damage && !dataset.is_opened_as(unbound) {
            dataset.require_same_fields(unbound)?;
        }
        let (bound, exclusion) = outcome?;
        positions.push(position);
        exclusions.extend(
            (!exclusion.keys.is_empty())
                .then(|| describe_exclusion(&exclusion, positions.len() - 1, &dataset.location)),
        );
        Ok(bound)
    })?;
    let warnings = describe_warnings(transcript.warnings(), root)?;
    let beside = json!({"positions": positions, "exclusions": exclusions, "warnings": warnings});
    let resolved = site::merge([site::resolved(&binding), beside]);
    Ok((binding, resolved))
}

fn describe_warnings(warnings: impl IntoIterator<Item = Warning>, root: &Path) -> Result<Value> {
    let root = Location::parse(root)?;
    Ok(warnings.into_iter().map(|warning| findings::warning(&warning, &root)).collect())
}

/// `member` is a position in the recipe's `datasets`.
fn describe_exclusion(exclusion: &Exclusion, member: usize, dataset: &Location) -> Value {
    let faults = exclusion.left_out.values().map(|error| findings::finding(Severity::Fault, error, dataset));
    json!({"member": member, "keys": exclusion.keys, "faults": Value::from_iter(faults)})
}

fn paths_of(recipe: &Recipe) -> Vec<String> {
    recipe.datasets.iter().flatten().map(|member| member.path.clone()).collect()
}

/// The default recipe, written out for the user to change.
fn every_field(binding: &Binding) -> String {
    let names = binding.recipe.fields_of(&binding.datasets[0].catalog).into_keys();
    Vec::from_iter(names.map(|name| format!("[fields.{}]\n", json!(name)))).join("\n")
}

fn without_file(error: &Error) -> String {
    let whole = error.to_string();
    let file = error.file().filter(|_| !error.is_bad_data()).map(|file| format!("{}: ", file.display()));
    whole.strip_prefix(&file.unwrap_or_default()).unwrap_or(&whole).to_owned()
}

fn new_stamp() -> String {
    format!("{:x}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos())
}
