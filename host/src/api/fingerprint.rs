//! Telling whether a dataset that was opened again still gives the samples that it gave.
//!
//! Files' times cannot tell, since a faithful copy has others, and reading everything would take as long as an epoch.
//! So every episode counts by its number, length and name, and some samples count by their bytes. Only a worker
//! of the same run goes by the files' times as well.

use epifeed_core::{Catalog, Pick};

use super::Dataset;
use crate::Result;
use crate::bind::BoundDataset;
use crate::error::UnlessOutage;
use crate::feed::{Batcher, Request, Samples};
use crate::runtime::Context;
use crate::storage::{Location, sha256};

/// How many samples are compared. Saved pickles depend on both numbers.
const PROBES_WITH_PICTURES: u64 = 32;
const PROBES_WITHOUT_PICTURES: u64 = 256;

/// Of the episodes at these positions of the catalog.
pub(crate) fn episodes_digest(catalog: &Catalog, positions: impl Iterator<Item = usize>) -> String {
    let mut bytes = Vec::new();
    for position in positions {
        let episode = catalog.episodes[position];
        let name = catalog.names.get(position).map_or("", String::as_str);
        bytes.extend(episode.number.to_le_bytes());
        bytes.extend(episode.steps.to_le_bytes());
        bytes.extend((name.len() as u64).to_le_bytes());
        bytes.extend(name.as_bytes());
    }
    sha256(&bytes)
}

/// Samples that are spread evenly over one of a mixture's `datasets`, which divide the probes among them.
fn probes(dataset: &BoundDataset, datasets: usize) -> Vec<u64> {
    let has_pictures = dataset.sampler.inputs().iter().any(|input| input.is_picture());
    let most = if has_pictures { PROBES_WITH_PICTURES } else { PROBES_WITHOUT_PICTURES };
    let samples = dataset.sampler.samples();
    let count = most.div_ceil(datasets as u64).min(samples);
    (0..count).map(|probe| (2 * probe + 1) * samples / (2 * count)).collect()
}

impl Dataset {
    /// When its files on disk were opened, in nanoseconds since 1970.
    #[doc(hidden)]
    pub fn pinned_at(&self) -> Option<i128> {
        self.feed.locations().filter_map(Location::pinned_at).max()
    }

    /// Refuses each file that has changed since then, as the process that gave the time does.
    #[doc(hidden)]
    pub fn pin_at(&self, time: i128) {
        self.feed.locations().for_each(|location| location.pin_at(time));
    }

    /// A digest for each dataset of the recipe. It is the same for a faithful copy, on any machine.
    #[doc(hidden)]
    pub fn fingerprints(&self) -> Result<Vec<String>> {
        let batcher = Batcher::for_few_batches(&self.feed, 0, self.in_flight(0));
        let digest = |&sample: &u64, context: &Context| -> Result<String> {
            let request = Request { seed: 0, epoch: 0, samples: Samples::Picks(vec![Pick { sample, occurrence: 0 }]) };
            // Damage is reported when the sample is asked for, and may be substituted then.
            match batcher.batch(request, context).unless_outage()? {
                Ok(batch) => batch.digest(""),
                Err(_) => Ok("unreadable".into()),
            }
        };
        let datasets = self.feed.datasets();
        let context = match self.feed.read_ahead_location() {
            Some(location) => location.for_reads(&self.context),
            None => self.context.clone(),
        };
        let mut fingerprints = Vec::new();
        let mut first = 0;
        for dataset in datasets {
            let samples: Vec<u64> = probes(dataset, datasets.len()).into_iter().map(|probe| first + probe).collect();
            let positions = dataset.sampler.episodes().iter().map(|&position| position as usize);
            let mut digests = context.map("", &samples, digest)?;
            digests.push(episodes_digest(&dataset.catalog, positions));
            fingerprints.push(sha256(digests.concat().as_bytes()));
            first += dataset.sampler.samples();
        }
        Ok(fingerprints)
    }
}
