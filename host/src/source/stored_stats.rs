//! Statistics as writers leave them in JSON.

use epifeed_core::recipe::Numbers;
use epifeed_core::stats::Stats;
use serde::Deserialize;
use serde_json::Value;

/// Reads the statistics that we know from a field's entry, and ignores its other keys.
pub(crate) fn parse_stats(entry: &Value) -> Stats {
    Stats::from_fn(|position| Option::<Numbers>::deserialize(entry.get(Stats::NAMES[position])?).ok()?)
}
