//! Standing in for samples that cannot be read.

use std::sync::Arc;

use epifeed_core::Pick;
use serde::Serialize;

use super::{Cache, Feed, Job};
use crate::batch::Pool;
use crate::parallel::Crew;
use crate::{Batch, Error, ErrorKind, Result};

/// If this many stand-ins in a row are bad too, so is most of the dataset.
const ATTEMPTS: u32 = 64;

/// A sample that was replaced. Samples are counted in stored order, through a mixture's datasets in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Substitution {
    pub epoch: u64,
    /// In the epoch's global order.
    pub position: u64,
    pub sample: u64,
    pub substitute: u64,
    /// Why the sample could not be read.
    pub error: String,
}

impl Error {
    /// Whether it would come again on any machine. A failure of the network or the disk might not.
    pub(crate) fn is_bad_data(&self) -> bool {
        matches!(self.kind(), ErrorKind::Data | ErrorKind::MissingKey) || self.is_not_found()
    }
}

impl Feed {
    /// Makes a batch with its bad samples replaced. Each is tried alone, so its fate does not depend on the others.
    pub fn mended(&self, job: Job, cache: &Cache, pool: &Arc<Pool>, crew: &Crew) -> Result<(Batch, Vec<Substitution>)> {
        let Job { seed, epoch, shuffle, start, count } = job;
        let settle = |&(position, pick): &(u64, Pick), watch: &_| {
            // The lease keeps what was decoded until the whole batch is made.
            let try_alone = |pick| {
                let plan = self.core.plan(seed, epoch, &[pick])?;
                let lease = cache.lease(self.keys(&plan), None);
                self.finish(&plan, &lease, pool, 1, watch).map(|_| lease)
            };
            let error = match try_alone(pick) {
                Err(error) if error.is_bad_data() => error,
                lease => return Ok((pick, lease?, None)),
            };
            for attempt in 0..ATTEMPTS {
                let other = self.core.substitute(seed, epoch, pick, attempt)?;
                match try_alone(other) {
                    Err(error) if error.is_bad_data() => {}
                    lease => {
                        let (sample, substitute, error) = (pick.sample, other.sample, error.to_string());
                        return Ok((other, lease?, Some(Substitution { epoch, position, sample, substitute, error })));
                    }
                }
            }
            Err(error.with_remedy(format!("{ATTEMPTS} substitutes were bad too, so run `epifeed check`")))
        };
        let picks: Vec<_> = (start..).zip(self.core.order(seed, epoch, shuffle, start, count)?).collect();
        let settled = crew.map("", &picks, settle)?;
        let plan = self.core.plan(seed, epoch, &Vec::from_iter(settled.iter().map(|(pick, ..)| *pick)))?;
        let batch = self.batch(&plan, cache, pool, crew)?;
        Ok((batch, settled.into_iter().filter_map(|(.., substitution)| substitution).collect()))
    }
}
