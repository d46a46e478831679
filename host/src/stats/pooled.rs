//! One set of statistics for the datasets of a mixture that share a robot.

use std::collections::BTreeMap;

use epifeed_core::Recipe;
use epifeed_core::recipe::{FieldRecipe, StatsSource};
use epifeed_core::stats::Stats;

use super::warnings::warn_of_flat_dimensions;
use crate::runtime::Context;
use crate::{Error, Result};

/// `computed` has each dataset's own statistics, with the dataset's position and the field's name. Those of the fields
/// that `recipe` pools are replaced.
pub(crate) fn pool<'a>(
    recipe: &Recipe,
    computed: impl Iterator<Item = (usize, &'a str, &'a mut Stats)>,
    context: &Context,
) -> Result<()> {
    let Some(members) = &recipe.datasets else { return Ok(()) };
    let plain = FieldRecipe::default();
    let keys = |dataset: usize, name: &str| {
        members[dataset].recipe.fields.as_ref().and_then(|fields| fields.get(name)).unwrap_or(&plain)
    };
    let mut pools = BTreeMap::<&str, Vec<(usize, &mut Stats)>>::new();
    for (dataset, name, stats) in computed {
        let field = keys(dataset, name);
        if field.needs_stats() && *members[dataset].recipe.stats_source(field) == StatsSource::Pooled {
            pools.entry(name).or_default().push((dataset, stats));
        }
    }
    for (name, parts) in pools {
        let (first, width) = (parts[0].0, parts[0].1.width());
        if let Some((other, stats)) = parts.iter().find(|(_, stats)| stats.width() != width) {
            let cause = format!(
                "fields.{name}: statistics of {width} values in datasets[{first}] and of {} in datasets[{other}] cannot be pooled",
                stats.width()
            );
            let remedy = if keys(first, name).has_stats_per_step() {
                "give the windows one number of steps, or set stats = \"computed\" in the datasets that differ"
            } else {
                "set stats = \"computed\" in the datasets of another robot"
            };
            return Err(Error::usage(cause).with_remedy(remedy));
        }
        let pooled = Stats::mixed(&Vec::from_iter(parts.iter().map(|(at, stats)| (&**stats, members[*at].weight))));
        if let Some(mode) = keys(first, name).normalize {
            warn_of_flat_dimensions(name, &pooled, mode, keys(first, name).if_constant.is_some(), context);
        }
        parts.into_iter().for_each(|(_, stats)| stats.clone_from(&pooled));
    }
    Ok(())
}
