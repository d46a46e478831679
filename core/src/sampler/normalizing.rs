//! From a field's keys and statistics to its normalisation.

use super::window::Window;
use crate::catalog::elements;
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::normalize::Normalizer;
use crate::pixel::Preparation;
use crate::pixel::options::Layout;
use crate::recipe::{FieldRecipe, Normalize, StatsPer, StatsSource};
use crate::stats::Stats;

/// The most values that a window may have where each has its own statistics.
const MAX_STEP_DIMENSIONS: u64 = 1 << 22;

pub(super) fn literal_stats(recipe: &FieldRecipe) -> Result<&Stats> {
    match &recipe.stats {
        Some(StatsSource::Literal(stats)) => Ok(stats),
        _ => Err(Error::Recipe("stats: nothing here can compute or load them; write their values out".into())),
    }
}

/// `shape` is that of one step.
pub(super) fn normalizer(
    recipe: &FieldRecipe,
    shape: &[u64],
    window: &Window,
    picture: Option<Preparation>,
    entering: Dtype,
) -> Result<Option<Normalizer>> {
    let unbounded = match recipe.normalize {
        Some(mode) if recipe.has_stats_per_step() => {
            let width = elements(shape);
            require!(
                width.saturating_mul(window.len() as u64) <= MAX_STEP_DIMENSIONS,
                "stats_per: a window of over {MAX_STEP_DIMENSIONS} values cannot have statistics for each step"
            );
            let normalizer =
                Normalizer::for_steps(mode, literal_stats(recipe)?, window.own_len(), width as usize, entering);
            Some(normalizer.map_err(|error| error.under("stats"))?.padded_to(window.len()))
        }
        _ => for_every_step(recipe, shape, picture, entering)?,
    };
    unbounded.map(|normalizer| normalizer.with_bounds(recipe.if_constant, recipe.clip)).transpose()
}

fn for_every_step(
    recipe: &FieldRecipe,
    shape: &[u64],
    picture: Option<Preparation>,
    entering: Dtype,
) -> Result<Option<Normalizer>> {
    let (dimensions, stride) = match picture {
        Some(picture) if picture.layout == Layout::Chw => (shape[0], elements(&shape[1..])),
        _ if picture.is_some() || recipe.stats_per == Some(StatsPer::Channel) => {
            (shape.last().copied().unwrap_or(1), 1)
        }
        _ => (elements(shape), 1),
    };
    let new =
        |mode, stats: &Stats| Normalizer::new(mode, stats, dimensions as usize, stride as usize, entering).map(Some);
    match recipe.normalize {
        Some(mode) => new(mode, literal_stats(recipe)?).map_err(|error| error.under("stats")),
        None if recipe.mean.is_none() && recipe.std.is_none() => Ok(None),
        None => {
            let (Some(mean), Some(std)) = (&recipe.mean, &recipe.std) else {
                return Err(Error::Recipe("give both `mean` and `std`".into()));
            };
            require!(!std.0.contains(&0.0), "std: it must be above 0");
            require!(
                entering != Dtype::Uint8 || mean.0.iter().all(|mean| mean.abs() <= 1.0 || mean.is_nan()),
                "mean: levels run from 0 to 1 here; divide `mean` and `std` by 255"
            );
            new(Normalize::MeanStd, &Stats { mean: recipe.mean.clone(), std: recipe.std.clone(), ..Stats::default() })
        }
    }
}
