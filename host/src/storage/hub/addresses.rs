//! Where the Hub serves each file. It limits how often that may be asked, so an answer is used until it is refused.

use std::sync::{Arc, Mutex};

use url::Url;

use super::client::{Answer, Client};
use crate::Result;
use crate::runtime::sync::lock;
use crate::runtime::{Context, LoadCell, Recent};
use crate::storage::message::{Reply, Request};

/// A signed address takes about a kilobyte.
const REMEMBERED_FILES: usize = 1 << 16;

/// Threads that need one file wait for one answer.
type Address = Mutex<Arc<LoadCell<Url>>>;

/// By the Hub's own address of each file.
pub(super) struct Addresses(Recent<Url, Address>);

impl Default for Addresses {
    fn default() -> Self {
        Self(Recent::new(REMEMBERED_FILES))
    }
}

impl Addresses {
    /// Returns the reply, and the address that gave it.
    pub fn send(&self, client: &Client, file: &Url, request: &Request, context: &Context) -> Result<(Url, Reply)> {
        let address = self.0.get(file, context, || Ok(Address::default()), |_| 1)?;
        let attempt = || {
            let cell = lock(&address).clone();
            let mut own_reply = None;
            let resolve = || match client.send_within(file.clone(), request, context)? {
                Answer::Elsewhere(url) => Ok(url),
                Answer::Reply(url, reply) => Ok(own_reply.insert((url, reply)).0.clone()),
            };
            let url = cell.get_or_load(context, resolve)?.clone();
            let (url, reply) = own_reply.map_or_else(|| client.send(url, request, context), Ok)?;
            let has_expired = reply.status.is_client_error() && !client.is_own(&url);
            // Another thread may have the next address already.
            let mut current = lock(&address);
            if has_expired && Arc::ptr_eq(&current, &cell) {
                *current = Arc::default();
            }
            Ok::<_, crate::Error>((has_expired, (url, reply)))
        };
        match attempt()? {
            (true, _) => Ok(attempt()?.1),
            (false, answer) => Ok(answer),
        }
    }
}
