//! Sending a request, and sending it again. Requests are made from threads that may block.
//!
//! A request is sent again if it breaks off, times out, or gets a status of 408, 429 or 5xx other than 501. The waits
//! between the tries grow from 0.1 s to 8 s. If a server asks for a longer wait than the request has patience left for,
//! the request fails at once.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use futures_util::TryStreamExt;
use http::StatusCode;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, ReqwestConnector};
use once_cell::sync::OnceCell;

use super::message::Reply;
use super::network::NetworkThreads;
use super::refusal::{TRY_AGAIN, failure};
use super::settings;
use crate::runtime::sync::PerProcess;
use crate::runtime::{Context, Severity};
use crate::{Error, Result};

/// The longest that Ctrl-C goes unnoticed.
pub(super) const CHECK_PERIOD: Duration = Duration::from_millis(50);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// The most that one request waits, in all, at the server's bidding.
const PATIENCE: Duration = Duration::from_secs(300);
/// The Hub's quotas last five minutes, and other processes may use up the next few.
const PATIENCE_WITH_QUOTAS: Duration = Duration::from_secs(1800);
/// A longer wait would look like a hang.
const LONGEST_QUIET_WAIT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REFUSAL_BYTES: u64 = 64 << 10;
/// The most that is allocated on the word of a header.
const MAX_RESERVED_BYTES: u64 = 64 << 20;

type Connect = dyn Fn() -> std::result::Result<HttpClient, String> + Send + Sync;

/// A forked child makes its sockets anew, with the same settings.
pub(super) struct Transport {
    connect: Box<Connect>,
    attempts: u32,
    /// Waiting for a new one is a matter of course, and so uses up no attempt.
    has_quotas: bool,
    client: PerProcess<OnceCell<HttpClient>>,
    network: PerProcess<OnceCell<Arc<NetworkThreads>>>,
}

impl Transport {
    pub fn new(options: ClientOptions, attempts: u32) -> Self {
        let connect = move || ReqwestConnector::default().connect(&options).map_err(|error| error.to_string());
        Self::connecting(Box::new(connect), attempts)
    }

    fn connecting(connect: Box<Connect>, attempts: u32) -> Self {
        Self { connect, attempts, has_quotas: false, client: PerProcess::default(), network: PerProcess::default() }
    }

    /// It follows no redirect, which object_store's own client cannot be told.
    pub fn for_hub(is_encrypted: bool) -> Result<Self> {
        let silence = settings::longest_silence()?;
        let connect = move || {
            let builder = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .user_agent(concat!("epifeed/", env!("CARGO_PKG_VERSION")))
                .default_headers(settings::common_headers())
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(silence)
                .https_only(is_encrypted)
                .http1_only();
            builder.build().map(HttpClient::new).map_err(|error| error.to_string())
        };
        let attempts = settings::attempts(settings::variable("AWS_MAX_ATTEMPTS"))?;
        Ok(Self { has_quotas: true, ..Self::connecting(Box::new(connect), attempts) })
    }

    /// For any server but S3's. Fails at once if the settings cannot be used.
    pub fn for_server(address: &str, options: ClientOptions) -> Result<Self> {
        let attempts = settings::attempts(settings::variable("AWS_MAX_ATTEMPTS"))?;
        let transport = Self::new(options.with_allow_http(address.starts_with("http:")), attempts);
        transport.client()?;
        Ok(transport)
    }

    pub fn client(&self) -> Result<&HttpClient> {
        let client = self.client.get().get_or_try_init(&self.connect);
        client.map_err(|error| Error::usage(error).with_remedy("check the URL and the AWS_* variables"))
    }

    /// Returns the last reply, whatever its status. Each attempt is made anew, as a signature holds the time.
    pub fn send(&self, request: impl Fn() -> Result<HttpRequest>, limit: u64, context: &Context) -> Result<Reply> {
        let client = self.client()?;
        let mut patience = if self.has_quotas { PATIENCE_WITH_QUOTAS } else { PATIENCE };
        let mut failures = 0;
        loop {
            let outcome = self.block_on(exchange(client, request()?, limit), context)?;
            failures += u32::from(!(self.has_quotas && outcome.as_ref().is_ok_and(is_quota_used_up)));
            let is_last = failures >= self.attempts;
            let asked = match outcome {
                Ok(reply) => {
                    let asked = reply.retry_after().unwrap_or_default();
                    if is_last || !is_transient(reply.status) || asked > patience {
                        return Ok(reply);
                    }
                    asked
                }
                Err(error) if is_last => return Err(broken(&error)),
                Err(_) => Duration::ZERO,
            };
            if asked > LONGEST_QUIET_WAIT {
                let cause = format!("the server limits its requests, and asks for a wait of {} s", asked.as_secs());
                let slow = Error::usage(cause).with_remedy("if that recurs, download the dataset");
                context.warn(Severity::Note, "rate limit", slow);
            }
            patience -= asked;
            sleep(asked + backoff(failures), context)?;
        }
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>, context: &Context) -> Result<T> {
        let runtime = self.network.get().get_or_try_init(|| NetworkThreads::shared(context))?.runtime();
        let mut work = std::pin::pin!(work);
        loop {
            context.check()?;
            if let Ok(value) = runtime.block_on(async { tokio::time::timeout(CHECK_PERIOD, &mut work).await }) {
                return Ok(value);
            }
        }
    }
}

/// Stops reading a body as soon as it is known to be over the limit.
async fn exchange(client: &HttpClient, request: HttpRequest, limit: u64) -> std::result::Result<Reply, HttpError> {
    let (head, body) = client.execute(request).await?.into_parts();
    let limit = if head.status.is_success() { limit } else { MAX_REFUSAL_BYTES };
    let reply = Reply { status: head.status, headers: head.headers, body: None };
    let announced = reply.content_length().unwrap_or(0);
    if announced > limit {
        return Ok(reply);
    }
    let mut bytes: Vec<u8> = Vec::with_capacity(announced.min(MAX_RESERVED_BYTES) as usize);
    let mut pieces = body.bytes_stream();
    while let Some(piece) = pieces.try_next().await? {
        if (bytes.len() + piece.len()) as u64 > limit {
            return Ok(reply);
        }
        bytes.extend_from_slice(&piece);
    }
    bytes.shrink_to_fit();
    Ok(Reply { body: Some(bytes.into()), ..reply })
}

fn is_quota_used_up(reply: &Reply) -> bool {
    reply.status == StatusCode::TOO_MANY_REQUESTS && reply.retry_after().is_some_and(|wait| !wait.is_zero())
}

fn is_transient(status: StatusCode) -> bool {
    matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
        || (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED)
}

/// Doubles with each failure. It varies by half, so that requests that failed together do not come back together.
fn backoff(failures: u32) -> Duration {
    let percent = 100 + (RandomState::new().hash_one(failures) % 50) as u32;
    (FIRST_BACKOFF * (1u32 << failures.saturating_sub(1).min(7)) * percent / 100).min(LONGEST_BACKOFF)
}

fn sleep(time: Duration, context: &Context) -> Result<()> {
    let start = Instant::now();
    while let Some(left) = time.checked_sub(start.elapsed()) {
        context.check()?;
        thread::sleep(left.min(CHECK_PERIOD));
    }
    Ok(())
}

/// Only the root cause is told, since those above it may quote an address that a redirect has signed.
fn broken(error: &HttpError) -> Error {
    let chain = iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let root = chain.last().map(ToString::to_string).unwrap_or_default();
    failure(io::ErrorKind::ConnectionAborted, format!("the request failed, and so did its retries: {root}"), TRY_AGAIN)
}
