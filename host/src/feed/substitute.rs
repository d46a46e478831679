//! Standing in for samples that cannot be read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use epifeed_core::Pick;
use serde::Serialize;

use super::batcher::Batcher;
use super::request::{Request, Samples};
use crate::Result;
use crate::engine::Batch;
use crate::runtime::Context;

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

impl Batcher {
    /// Makes a batch with its bad samples replaced. Each is tried alone, so its fate does not depend on the others.
    /// `start` is the position of the request's first sample.
    pub fn batch_with_substitutes(
        self: &Arc<Self>,
        request: &Request,
        start: u64,
        context: &Context,
    ) -> Result<(Batch, Vec<Substitution>)> {
        let Request { seed, epoch, .. } = *request;
        let core = &*self.feed.core;
        let of_picks = |picks| Request { seed, epoch, samples: Samples::Picks(picks) };
        let leased_bytes = AtomicU64::new(0);
        let settle = |&(position, pick): &(u64, Pick), context: &Context| {
            // While there is room, a lease keeps what was decoded until the whole batch is made.
            let try_alone = |pick| {
                let plan = core.plan(seed, epoch, &[pick])?;
                let bytes = self.feed.bytes_beyond_tables(&plan);
                let has_room = leased_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= self.in_flight.row_bytes / 2;
                let lease = has_room.then(|| self.cache.lease(self.keys(&plan), None));
                self.batch(of_picks(vec![pick]), context).map(|_| lease)
            };
            let error = match try_alone(pick) {
                Err(error) if error.is_bad_data() => error,
                lease => return Ok((pick, lease?, None)),
            };
            for attempt in 0..ATTEMPTS {
                let other = core.substitute(seed, epoch, pick, attempt)?;
                match try_alone(other) {
                    Err(error) if error.is_bad_data() => {}
                    lease => {
                        let error = error.to_string();
                        let substitution =
                            Substitution { epoch, position, sample: pick.sample, substitute: other.sample, error };
                        return Ok((other, lease?, Some(substitution)));
                    }
                }
            }
            Err(error.with_remedy(format!("{ATTEMPTS} substitutes were bad too, so run `epifeed check`")))
        };
        let picks: Vec<_> = (start..).zip(request.picks(core)?.iter().copied()).collect();
        let settled = context.map("", &picks, settle)?;
        let batch = self.batch(of_picks(settled.iter().map(|(pick, ..)| *pick).collect()), context)?;
        Ok((batch, settled.into_iter().filter_map(|(.., substitution)| substitution).collect()))
    }
}
