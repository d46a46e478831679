//! Binding a recipe around the episodes that cannot be read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use epifeed_core::recipe::StatsOver;
use epifeed_core::{FieldKind, Recipe};
use once_cell::unsync::OnceCell;

use super::columns::column;
use crate::bind::{BoundDataset, UnboundDataset};
use crate::error::UnlessOutage;
use crate::runtime::Context;
use crate::runtime::sync::lock;
use crate::source::Source;
use crate::storage::Storage;
use crate::{Error, Result};

/// The reads that have failed, by the positions of their episode and field. A cut video shows only in this way.
#[derive(Default)]
pub(super) struct Damage(Mutex<BTreeMap<(u32, usize), Error>>);

/// What a recipe must say in order to do without its damaged episodes.
pub(super) struct Exclusion {
    /// By stored number.
    pub left_out: BTreeMap<i64, Error>,
    /// Each key that differs from the given recipe's, with its value.
    pub keys: Vec<(&'static str, String)>,
}

impl Damage {
    pub fn note(&self, field: usize, episode: usize, error: &Error) {
        if error.is_bad_data() {
            lock(&self.0).insert((episode as u32, field), error.clone());
        }
    }

    /// Fails on damage only if that leaves no episode, or belongs to none.
    pub fn bind_around(
        &self,
        source: &Arc<dyn Source>,
        unbound: UnboundDataset,
        storage: &mut Storage,
        context: &Context,
    ) -> Result<(BoundDataset, Exclusion)> {
        let given = unbound.recipe;
        let mut recipe = given.clone();
        let mut left_out = BTreeMap::new();
        let unreadable = OnceCell::new();
        loop {
            let attempt = UnboundDataset { recipe: &recipe, ..unbound }.bind(source.clone(), None, storage, context);
            let found = match attempt {
                Ok(bound) => match self.met_by(&bound) {
                    met if met.is_empty() => {
                        return Ok((bound, Exclusion { left_out, keys: changed_keys(given, &recipe) }));
                    }
                    met => met,
                },
                Err(error) if error.is_bad_data() => {
                    let mut found = match error.episode() {
                        // Binding would find missing files one at a time, and a partial copy lacks thousands.
                        Some(_) if left_out.is_empty() => lacking_files(&**source, &recipe, context)?,
                        Some(_) => Vec::new(),
                        // Statistics read blocks of several episodes, such as a zarr's chunks.
                        None => unreadable.get_or_try_init(|| with_unreadable_rows(&**source, given, context))?.clone(),
                    };
                    found.extend(error.episode().map(|number| (number, error.clone())));
                    found.retain(|(number, _)| !left_out.contains_key(number));
                    if found.is_empty() {
                        // Only statistics read an episode that is left out.
                        if left_out.is_empty() || recipe.stats_over == Some(StatsOver::Episodes) {
                            return Err(error);
                        }
                        recipe.stats_over = Some(StatsOver::Episodes);
                        continue;
                    }
                    found
                }
                Err(error) => return Err(error),
            };
            let first = found[0].1.clone();
            left_out.extend(found);
            let mut sound = recipe.episodes.take().unwrap_or_else(|| numbers(&**source));
            sound.retain(|number| !left_out.contains_key(number));
            if sound.is_empty() {
                return Err(first);
            }
            recipe.episodes = Some(sound);
        }
    }

    /// The noted failures that sampling would meet again.
    fn met_by(&self, bound: &BoundDataset) -> Vec<(i64, Error)> {
        let is_read = |&(episode, field): &(u32, usize)| {
            bound.sampler.episodes().contains(&episode)
                && bound.sampler.inputs().iter().any(|input| input.field == field)
        };
        let noted = lock(&self.0);
        let met = noted.iter().filter(|(read, _)| is_read(read));
        met.map(|(&(episode, _), error)| (bound.source.episodes().number(episode as usize), error.clone())).collect()
    }
}

fn numbers(source: &dyn Source) -> Vec<i64> {
    let mut numbers = Vec::from_iter(source.catalog().episodes.iter().map(|episode| episode.number));
    numbers.dedup();
    numbers
}

/// Among the recipe's episodes.
fn lacking_files(source: &(dyn Source + 'static), recipe: &Recipe, context: &Context) -> Result<Vec<(i64, Error)>> {
    let is_there = |field, episode, context: &Context| source.require_files(field, &[episode], context).map(drop);
    failing(source, recipe, recipe.candidate_episodes(source.catalog())?, is_there, context)
}

/// Among all episodes, since statistics may cover them all.
fn with_unreadable_rows(
    source: &(dyn Source + 'static),
    recipe: &Recipe,
    context: &Context,
) -> Result<Vec<(i64, Error)>> {
    let is_readable = |field: usize, episode: u32, context: &Context| match source.catalog().fields[field].kind {
        FieldKind::Picture => Ok(()),
        _ => column(source, field, episode as usize, context).map(drop),
    };
    failing(source, recipe, source.episodes().occupied(), is_readable, context)
}

/// Those of `episodes` in which `test` finds damage, for any field that the recipe reads.
fn failing(
    source: &(dyn Source + 'static),
    recipe: &Recipe,
    mut episodes: Vec<u32>,
    test: impl Fn(usize, u32, &Context) -> Result<()> + Sync,
    context: &Context,
) -> Result<Vec<(i64, Error)>> {
    let catalog = source.catalog();
    let names = recipe.fields_of(catalog).into_iter().flat_map(|(name, field)| field.sources(&name));
    let fields = Vec::from_iter(names.filter_map(|name| catalog.find_source(&name).ok()));
    episodes.retain(|&episode| catalog.episodes[episode as usize].steps > 0);
    let look = |&episode: &u32, context: &Context| {
        let tested = fields.iter().try_for_each(|&field| test(field, episode, context));
        let failure = tested.unless_outage()?.err().filter(Error::is_bad_data);
        let number = source.episodes().number(episode as usize);
        Ok(failure.map(|error| (number, error.in_episode(number))))
    };
    Ok(context.map("Looking for damage", &episodes, look)?.into_iter().flatten().collect())
}

fn changed_keys(given: &Recipe, recipe: &Recipe) -> Vec<(&'static str, String)> {
    let episodes = recipe.episodes.as_ref().filter(|_| recipe.episodes != given.episodes);
    let episodes = episodes.map(|numbers| ("episodes", format!("{numbers:?}")));
    let stats_over = (recipe.stats_over != given.stats_over).then(|| ("stats_over", "\"episodes\"".into()));
    episodes.into_iter().chain(stats_over).collect()
}
