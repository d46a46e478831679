//! Settles all in a recipe that takes reading data, so that the core needs none to open it.

use epifeed_core::recipe::{Numbers, StatsOver, StatsSource, marked_runs};
use epifeed_core::stats::Stats;
use epifeed_core::{Catalog, Dtype, Field, Recipe, Sampler};

use super::tokenize::tokenize;
use crate::runtime::{Context, Severity};
use crate::source::{Source, has_items};
use crate::stats::{Membership, Subject};
use crate::storage::Storage;
use crate::{Error, ErrorKind, Result};

/// Returns the catalog with true picture sizes, and the recipe as the core takes it. Pooled statistics are still the
/// dataset's own.
pub(super) fn resolve(
    source: &(dyn Source + 'static),
    given: &Recipe,
    membership: Option<Membership>,
    storage: &mut Storage,
    context: &Context,
) -> Result<(Catalog, Recipe)> {
    let (catalog, mut recipe, episodes) = resolve_all_but_stats(source, given, storage, context)?;
    let mut scope = Recipe::default();
    scope.fps = given.fps;
    scope.episodes = (recipe.stats_over.take() == Some(StatsOver::Episodes)).then_some(episodes);
    recipe.stats = None;
    for (name, field) in recipe.fields.iter_mut().flatten().filter(|(_, field)| field.needs_stats()) {
        let mut subject = Subject::new(source, &catalog, &scope, name, field)?;
        subject.membership = membership;
        let values = subject.obtain(given.stats_source(field), storage, context)?;
        field.stats = Some(StatsSource::Literal(Box::new(values)));
    }
    Ok((catalog, recipe))
}

/// The stored numbers of the episodes that a recipe's statistics cover. Absent: all.
pub(crate) fn stats_episodes(
    source: &(dyn Source + 'static),
    recipe: &Recipe,
    context: &Context,
) -> Result<Option<Vec<i64>>> {
    if recipe.stats_over != Some(StatsOver::Episodes) {
        return Ok(None);
    }
    resolve_all_but_stats(source, recipe, &mut Storage::default(), context).map(|(.., episodes)| Some(episodes))
}

/// Also returns the stored numbers of the episodes that samples come from.
fn resolve_all_but_stats(
    source: &(dyn Source + 'static),
    given: &Recipe,
    storage: &mut Storage,
    context: &Context,
) -> Result<(Catalog, Recipe, Vec<i64>)> {
    if given.datasets.is_some() {
        return Err(Error::usage("datasets: this takes the recipe of one dataset, not a mixture"));
    }
    if given.fields.is_none() {
        warn_of_left_out_fields(source.catalog(), context);
    }
    let mut recipe = given.clone();
    refuse_unopened(source, &recipe)?;
    let mut episodes = recipe.candidate_episodes(source.catalog())?;
    episodes.retain(|&episode| source.catalog().episodes[episode as usize].steps > 0);
    if recipe.filter.reads_data() {
        episodes = filter(source, &recipe, episodes, context)?;
        recipe.episodes = Some(episodes.iter().map(|&episode| source.episodes().number(episode as usize)).collect());
        recipe.filter = recipe.filter.without_data();
    }
    let mut catalog = source.measured_catalog(&recipe, episodes.first().copied(), context)?;
    catalog.valid_steps = valid_steps(source, &recipe, &episodes, context)?;
    for (name, field) in recipe.fields.iter_mut().flatten() {
        if let Some(file) = field.tokenize.as_mut().and_then(|rule| rule.file.take()) {
            let stored = field.sources(name).first().map(|name| catalog.find_source(name)).transpose()?;
            let texts = stored.map(|stored| field.possible_texts(&catalog.fields[stored])).transpose()?;
            let file = storage.locate(file.as_ref())?;
            field.tokenize.get_or_insert_default().ids = Some(tokenize(&file, texts.unwrap_or_default(), context)?);
        }
    }

    // Mistakes should show before statistics are computed, which can take long.
    let mut trial = recipe.clone();
    for field in trial.fields.iter_mut().flat_map(|fields| fields.values_mut()).filter(|field| field.needs_stats()) {
        field.stats = Some(StatsSource::Literal(Box::new(Stats::from_fn(|_| Some(Numbers(vec![1.0]))))));
    }
    let episodes = Sampler::new(&catalog, &trial)?.episode_numbers();
    Ok((catalog, recipe, episodes))
}

/// An episode that could not be opened counts as one step, and must not be lost to a filter on lengths for that.
fn refuse_unopened(source: &(dyn Source + 'static), recipe: &Recipe) -> Result<()> {
    let catalog = source.catalog();
    let mut any_length = recipe.clone();
    any_length.filter.min_length = None;
    any_length.filter.max_length = None;
    let lone_steps =
        any_length.candidate_episodes(catalog)?.into_iter().filter(|&at| catalog.episodes[at as usize].steps == 1);
    for episode in lone_steps {
        source.require_opened(episode as usize)?;
    }
    Ok(())
}

/// What `clips.valid` or `anchors.skip_still` leaves of each episode.
fn valid_steps(
    source: &(dyn Source + 'static),
    recipe: &Recipe,
    episodes: &[u32],
    context: &Context,
) -> Result<Vec<Vec<[u64; 2]>>> {
    let catalog = source.catalog();
    let found = if let Some(column) = recipe.clips.as_ref().and_then(|clips| clips.valid.as_ref()) {
        let field = catalog.find(column)?;
        let marked = |rows: &[u8]| Ok(marked_runs(&catalog.fields[field], rows)?);
        marked(&[]).and_then(|_| of_episodes(source, field, episodes, context, marked))?
    } else if let Some(rule) = &recipe.anchors.skip_still {
        let field = catalog.find(&rule.field)?;
        if has_items(&catalog.fields[field]) || catalog.fields[field].dtype == Dtype::Text {
            return Err(Error::usage(format!("anchors.skip_still: {:?} does not hold numbers", rule.field)));
        }
        let firsts =
            of_episodes(source, field, episodes, context, |rows| Ok(rule.first_step(&catalog.fields[field], rows)))?;
        let runs = firsts.into_iter().zip(episodes).map(|(first, &episode)| match first {
            Some(first) => Ok(vec![[first, catalog.episodes[episode as usize].steps]]),
            None => {
                let cause = format!("{:?} never moves by more than {}", rule.field, rule.threshold);
                let error = Error::data(&source.location(field, episode as usize)?, cause, "leave the episode out");
                Err(source.episodes().blame(episode as usize)(error))
            }
        });
        runs.collect::<Result<_>>()?
    } else {
        return Ok(Vec::new());
    };
    let mut all = vec![Vec::new(); catalog.episodes.len()];
    episodes.iter().zip(found).for_each(|(&episode, runs)| all[episode as usize] = runs);
    Ok(all)
}

/// Names the stored fields that have no place in a sample of one step of everything.
pub(crate) fn warn_of_left_out_fields(catalog: &Catalog, context: &Context) {
    for (name, reason) in left_out_fields(catalog) {
        context.warn(Severity::Note, &name, Error::new(ErrorKind::Data, format!("leaving out {name:?}: {reason}")));
    }
}

/// Each one's name, and the reason.
pub(crate) fn left_out_fields(catalog: &Catalog) -> impl Iterator<Item = (String, String)> {
    const SHORT: &str = "it lacks some rows, so it needs a recipe that says what stands in for them";
    let short = catalog.fields.iter().filter(|field| !field.lengths.is_empty());
    catalog.unavailable.clone().into_iter().chain(short.map(|field| (field.name.clone(), SHORT.into())))
}

/// Reduces the rows that each of the episodes has of a field of numbers or labels.
fn of_episodes<T: Send>(
    source: &(dyn Source + 'static),
    field: usize,
    episodes: &[u32],
    context: &Context,
    reduce: impl Fn(&[u8]) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let segments = source.segments(field, episodes, context)?;
    let reduced =
        context.map(&format!("Reading {}", source.catalog().fields[field].name), &segments, |segment, context| {
            let bytes = source.read_rows(field, segment.rows.clone(), context)?;
            let own = segment
                .episodes
                .iter()
                .map(|&episode| segment.slice(&bytes, source.step_rows_of(field, episode as usize)));
            own.map(&reduce).collect::<Result<Vec<_>>>()
        })?;
    Ok(reduced.into_iter().flatten().collect())
}

/// The episodes that pass the recipe's mask, and its tests of tasks and columns.
fn filter(
    source: &(dyn Source + 'static),
    recipe: &Recipe,
    mut episodes: Vec<u32>,
    context: &Context,
) -> Result<Vec<u32>> {
    type Test = Box<dyn Fn(&[u8]) -> bool + Sync>;
    let catalog = source.catalog();
    if let Some(mask) = &recipe.filter.mask {
        episodes = catalog.passing_episodes(&episodes, &source.in_mask(mask, &episodes, context)?);
    }
    let mut tests: Vec<(usize, Test)> = Vec::new();
    if recipe.filter.reads_tasks() {
        let field = catalog.find(Field::TASK).map_err(|_| Error::usage("filter.task: the dataset has no task text"))?;
        let accepted = recipe.filter.accepted_tasks(&catalog.fields[field])?;
        let is_accepted = move |label: &[u8; 4]| accepted.get(u32::from_le_bytes(*label) as usize) == Some(&true);
        tests.push((field, Box::new(move |labels| labels.as_chunks().0.iter().any(&is_accepted))));
    }
    let (of_text, of_numbers): (Vec<_>, Vec<_>) = recipe.filter.conditions.iter().partition(|it| it.contains.is_some());
    let mut text_tests = Vec::new();
    for condition in of_text {
        let field = catalog.find(&condition.field)?;
        text_tests.push((field, condition.bind_text(&catalog.fields[field])?));
    }
    for condition in of_numbers {
        let field = catalog.find(&condition.field)?;
        tests.push((field, Box::new(condition.bind(&catalog.fields[field])?)));
    }
    for (field, test) in tests {
        let passed = of_episodes(source, field, &episodes, context, |rows| Ok(test(rows)))?;
        episodes = catalog.passing_episodes(&episodes, &passed);
    }
    for (field, test) in text_tests {
        let passed =
            context.map(&format!("Reading {}", catalog.fields[field].name), &episodes, |&episode, context| {
                Ok(test(&source.read_texts(field, source.step_rows_of(field, episode as usize), context)?))
            })?;
        episodes = catalog.passing_episodes(&episodes, &passed);
    }
    Ok(episodes)
}
