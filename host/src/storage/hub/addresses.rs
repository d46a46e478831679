//! Where the Hub serves each file. It limits how often that may be asked, so an answer is used until it is refused.

use std::sync::{Arc, Mutex};

use http::Method;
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
        // The Hub signs an address for the range that it was asked with, and for no other.
        let head = Request { method: Method::HEAD, target: String::new(), range: None, limit: 0 };
        let is_whole = request.range.is_none();
        let attempt = || {
            let cell = lock(&address).clone();
            let mut own_reply = None;
            let resolve = || match client.send_within(file.clone(), if is_whole { request } else { &head }, context)? {
                Answer::Elsewhere(url) => Ok(url),
                Answer::Reply(url, reply) => {
                    own_reply = (is_whole || !reply.status.is_success()).then(|| (url.clone(), reply));
                    Ok(url)
                }
            };
            let url = cell.get_or_load(context, resolve)?.clone();
            let may_expire = own_reply.is_none();
            let (url, reply) = own_reply.map_or_else(|| client.send(url, request, context), Ok)?;
            // Another thread may have the next address already.
            let mut current = lock(&address);
            if !reply.status.is_success() && Arc::ptr_eq(&current, &cell) {
                *current = Arc::default();
            }
            let has_expired = may_expire && reply.status.is_client_error();
            Ok::<_, crate::Error>((has_expired, (url, reply)))
        };
        match attempt()? {
            (true, _) => Ok(attempt()?.1),
            (false, answer) => Ok(answer),
        }
    }
}
