//! One dataset of a live site. It stays open through changes of the recipe.

use std::path::PathBuf;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use serde_json::{Value, json};

use super::damage::Damage;
use super::{columns, findings, site};
use crate::bind::Unbound;
use crate::codecs::video::{DecoderPool, VideoReader};
use crate::formats::{self, Choices};
use crate::runtime::{Context, Transcript};
use crate::source::Source;
use crate::storage::Location;
use crate::{Error, Result};

pub(super) struct Shown {
    pub location: Location,
    pub choices: Choices,
    pub source: Arc<dyn Source>,
    pub damage: Damage,
    /// Of opening and reading it, whatever the recipe.
    pub transcript: Arc<Transcript>,
    pub description: Value,
    context: Context,
    findings: OnceCell<Vec<u8>>,
}

impl Shown {
    pub fn open(unbound: Unbound, decoders: &DecoderPool, context: &Context) -> Result<Self> {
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
            context,
            findings: OnceCell::new(),
        })
    }

    /// Whether these are its files, divided into the same episodes.
    pub fn holds(&self, unbound: Unbound) -> bool {
        PathBuf::from(&self.location) == PathBuf::from(unbound.location)
            && self.choices.episode_layout == unbound.recipe.episode_layout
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
