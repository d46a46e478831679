//! What statistics show to be amiss in a field.

use epifeed_core::recipe::{Normalize, StatsPer, StatsWindows};
use epifeed_core::stats::Stats;

use super::{BOOKKEEPING, Subject};
use crate::runtime::{Context, Severity};
use crate::{Error, ErrorKind, Result};

/// In a message.
const MAX_LISTED: usize = 12;

fn warn(name: &str, topic: &str, cause: &str, remedy: &str, context: &Context) {
    let oddity = Error::new(ErrorKind::Data, format!("{name:?} {cause}")).with_remedy(remedy);
    context.warn(Severity::Note, &format!("{topic} {name}"), oddity);
}

pub(super) fn warn_of_flat_dimensions(
    name: &str,
    stats: &Stats,
    mode: Normalize,
    has_if_constant: bool,
    context: &Context,
) {
    let flat = if has_if_constant { stats.nearly_flat_dimensions(mode) } else { stats.flat_dimensions(mode) };
    if flat.is_empty() || BOOKKEEPING.contains(&name) {
        return;
    }
    let more = (flat.len() > MAX_LISTED).then(|| "...".into());
    let listed: Vec<String> = flat.iter().take(MAX_LISTED).map(usize::to_string).chain(more).collect();
    let cause = format!("is constant or nearly so in dimension {}", listed.join(", "));
    let remedy = "normalising magnifies any departure there, so consider `if_constant`, `clip` or `stats` of your own";
    warn(name, "flat", &cause, remedy, context);
}

impl Subject<'_> {
    /// How many values each dimension had, a step of the window at a time. Nothing, if the statistics do not say.
    fn counts_by_step<'a>(&self, stats: &'a Stats) -> impl Iterator<Item = &'a [f64]> + use<'a> {
        let counts = stats.count.as_ref().map_or(&[][..], |counts| &counts.0);
        let steps = if self.steps.has_stats_per_step() { self.shape[0] as usize } else { 1 };
        let counts = if counts.len() == self.dimensions() { counts } else { &[] };
        counts.chunks((self.dimensions() / steps).max(1))
    }

    /// Unless they `are_computed` here, they may be of other episodes.
    pub(super) fn warn_of_values_left_out(&self, stats: &Stats, are_computed: bool, context: &Context) {
        let has_a_row_a_sample = self.steps.relative.is_none()
            && !self.steps.has_window()
            && self.steps.at.is_none()
            && self.steps.stats_per.is_none_or(|per| per == StatsPer::Element)
            && self.output.picture.is_none();
        let least = if are_computed && has_a_row_a_sample { self.sampler.samples() as f64 } else { 0.0 };
        if self.counts_by_step(stats).any(|counts| counts.iter().any(|&count| count != counts[0] || count < least)) {
            let cause = "has values that its statistics leave out, such as NaN";
            warn(&self.name, "NaN", cause, "run `epifeed check` to find them", context);
        }
    }

    /// A step that is padding in every window has no statistics of its own.
    pub(super) fn require_every_step(&self, stats: &Stats) -> Result<()> {
        let empty = self.counts_by_step(stats).position(|counts| counts.iter().all(|&count| count == 0.0));
        let name = &self.name;
        match empty {
            Some(_) if self.steps.stats_windows == Some(StatsWindows::Whole) => {
                let cause = format!("fields.{name}: stats_windows: no episode is long enough for a whole window");
                Err(Error::usage(cause).with_remedy("shorten the window, and pad it with `length`"))
            }
            Some(step) if self.steps.has_stats_per_step() => {
                let cause = format!("fields.{name}: stats_per: no episode has values at position {step} of the window");
                Err(Error::usage(cause).with_remedy("shorten the window, and pad it with `length`"))
            }
            Some(_) if self.steps.at.is_some() => {
                let cause = format!("fields.{name}: at: no episode has values that far from an anchor");
                Err(Error::usage(cause).with_remedy("choose a nearer step"))
            }
            _ => Ok(()),
        }
    }
}
