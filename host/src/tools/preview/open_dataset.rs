//! One dataset of a live site. It stays open through changes of the recipe.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use once_cell::sync::OnceCell;
use serde_json::{Value, json};

use super::damage::Damage;
use super::{columns, findings, site};
use crate::bind::UnboundDataset;
use crate::codecs::video::{DecoderPool, VideoReader};
use crate::formats::{self, Choices};
use crate::runtime::{Context, Transcript};
use crate::source::Source;
use crate::storage::Location;
use crate::{Error, Result};

/// A reload looks at no more of a dataset's files than this, so that it stays quick.
const MOST_FILES_WATCHED: usize = 20_000;

pub(super) struct OpenDataset {
    pub location: Location,
    choices: Choices,
    pub source: Arc<dyn Source>,
    pub damage: Damage,
    /// Of opening and reading it, whatever the recipe.
    pub transcript: Arc<Transcript>,
    pub description: Value,
    opened_at: SystemTime,
    context: Context,
    findings: OnceCell<Vec<u8>>,
}

impl OpenDataset {
    pub fn open(unbound: UnboundDataset, decoders: &DecoderPool, context: &Context) -> Result<Self> {
        let opened_at = SystemTime::now();
        let transcript = Arc::default();
        let context = context.transcribed(&transcript);
        let choices = Choices::of(unbound.recipe);
        let source = formats::open(unbound.location, &choices, &VideoReader::new(decoders, None), &context)?;
        Ok(Self {
            location: unbound.location.clone(),
            description: site::describe(&*source, &source.episodes().occupied(), &context)?,
            choices,
            source,
            damage: Damage::default(),
            transcript,
            opened_at,
            context,
            findings: OnceCell::new(),
        })
    }

    /// Whether these are its files, divided into the same episodes.
    pub fn holds(&self, unbound: UnboundDataset) -> bool {
        PathBuf::from(&self.location) == PathBuf::from(unbound.location)
            && self.choices.episode_layout == unbound.recipe.episode_layout
    }

    pub fn is_opened_as(&self, unbound: UnboundDataset) -> bool {
        self.holds(unbound) && self.choices == Choices::of(unbound.recipe)
    }

    pub fn has_changed(&self) -> bool {
        self.location.is_touched_since(self.opened_at, MOST_FILES_WATCHED)
    }

    /// Where files disagree on their fields, the episodes that a recipe reads decide which files count as damaged.
    pub fn require_same_fields(&self, unbound: UnboundDataset) -> Result<()> {
        let own = Self::open(unbound, &DecoderPool::for_sampling(1), &self.context)?;
        if own.source.catalog().fields != self.source.catalog().fields {
            let refusal = Error::usage("episodes: these have other fields than those that are served");
            return Err(refusal.with_remedy("change the recipe on disk, and reload"));
        }
        Ok(())
    }

    pub fn has(&self, field: usize, episode: usize) -> bool {
        field < self.source.catalog().fields.len() && episode < self.source.catalog().episodes.len()
    }

    pub fn column(&self, field: usize, episode: usize) -> Result<Vec<u8>> {
        columns::column(&*self.source, field, episode, &self.context).map_err(self.noting(field, episode))
    }

    pub fn frame(&self, field: usize, episode: usize, step: u64) -> Result<Vec<u8>> {
        columns::frame(&*self.source, field, episode, step, &self.context).map_err(self.noting(field, episode))
    }

    fn noting(&self, field: usize, episode: usize) -> impl Fn(Error) -> Error {
        move |error| {
            let error = self.source.episodes().blame(episode)(error);
            self.damage.note(field, episode, &error);
            error
        }
    }

    pub fn tasks(&self) -> Result<Vec<u8>> {
        let tasks = columns::tasks_of(&*self.source, &self.source.episodes().occupied(), &self.in_background())?;
        Ok(json!(tasks).to_string().into())
    }

    pub fn findings(&self) -> Result<Vec<u8>> {
        let check = || findings::of_check(&self.location, &self.choices, None, &self.in_background());
        self.findings.get_or_try_init(check).cloned()
    }

    /// On half of the threads, so that the samples need not wait.
    fn in_background(&self) -> Context {
        self.context.with_parallelism(self.context.parallelism().div_ceil(2))
    }
}
