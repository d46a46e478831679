//! The way to one bucket or web server. Requests are made from threads that may block.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::client::HttpError;
use object_store::path::Path as Key;
use once_cell::sync::OnceCell;

use super::downloads::Downloads;
use super::network::NetworkThreads;
use super::remote::Object;
use super::settings::Settings;
use crate::runtime::sync::PerProcess;
use crate::runtime::{Context, Recent};
use crate::{Error, ErrorKind, Result};

const REMEMBERED_OBJECTS: usize = 1 << 17;
const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// A forked child makes its sockets anew, with the same settings.
pub(super) struct Connection {
    /// `s3://bucket` or `https://host`.
    origin: String,
    settings: Settings,
    client: PerProcess<OnceCell<Arc<dyn ObjectStore>>>,
    network: PerProcess<OnceCell<Arc<NetworkThreads>>>,
    pub objects: Recent<PathBuf, Object>,
    pub downloads: PerProcess<Downloads>,
}

impl Connection {
    /// Reads the settings, and knows nothing yet of the objects there.
    pub fn new(origin: &str) -> Result<Self> {
        let connection = Self {
            origin: origin.into(),
            settings: Settings::read(origin).map_err(|error| error.in_file(origin))?,
            client: PerProcess::default(),
            network: PerProcess::default(),
            objects: Recent::new(REMEMBERED_OBJECTS),
            downloads: PerProcess::default(),
        };
        connection.client()?;
        Ok(connection)
    }

    fn client(&self) -> Result<&dyn ObjectStore> {
        let client = self.client.get().get_or_try_init(|| self.settings.client());
        client.map(|client| &**client).map_err(|error| error.in_file(&self.origin))
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn can_list(&self) -> bool {
        self.origin.starts_with("s3:")
    }

    pub fn url(&self, path: &Path) -> PathBuf {
        let origin = PathBuf::from(&self.origin);
        if path.as_os_str().is_empty() { origin } else { origin.join(path) }
    }

    /// A web address may have escapes, and an S3 key is taken as it is.
    pub fn key(&self, path: &Path) -> Result<Key> {
        let parts = path.to_str().unwrap_or_default().split('/').filter(|part| !matches!(*part, "" | "."));
        let key = parts.collect::<Vec<_>>().join("/");
        let key = if self.can_list() { Key::parse(key) } else { Key::from_url_path(key) };
        key.map_err(|error| Error::data(self.url(path), error, "rename it"))
    }

    /// Nothing, if there is no such object. Any failure but that of the key is an outage.
    pub fn request<T>(
        &self,
        path: &Path,
        context: &Context,
        send: impl AsyncFn(&dyn ObjectStore, &Key) -> object_store::Result<T>,
    ) -> Result<Option<T>> {
        let key = self.key(path)?;
        let client = self.client().map_err(Error::into_outage)?;
        let network = self.network.get().get_or_try_init(|| NetworkThreads::shared(context));
        let runtime = network.map_err(Error::into_outage)?.runtime();
        let retry = &self.settings.retry;
        let mut attempts = std::pin::pin!(async {
            let mut retries = 0..retry.max_retries as u32;
            loop {
                // object_store retries a request, but gives up on a body that breaks off unless the object has a tag.
                match (send(client, &key).await, retries.next()) {
                    (Err(error), Some(done)) if is_broken_body(&error) => {
                        tokio::time::sleep(retry.backoff.init_backoff * (1 << done.min(6))).await
                    }
                    (result, _) => return result,
                }
            }
        });
        loop {
            context.check()?;
            match runtime.block_on(async { tokio::time::timeout(CHECK_PERIOD, &mut attempts).await }) {
                Ok(Ok(value)) => return Ok(Some(value)),
                Ok(Err(object_store::Error::NotFound { .. })) => return Ok(None),
                Ok(Err(error)) => return Err(explain(&error).in_file(self.url(path)).into_outage()),
                Err(_) => {}
            }
        }
    }
}

fn is_broken_body(error: &object_store::Error) -> bool {
    // The type of a listing's error is private.
    matches!(error, object_store::Error::Generic { source, .. }
        if source.is::<HttpError>() || source.to_string().starts_with("Error getting list response body"))
}

/// A server's reply may quote the request's credentials, so of a reply only the status is passed on.
fn explain(error: &object_store::Error) -> Error {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let whole = error.to_string();
    let root = chain.last().map(ToString::to_string).unwrap_or_default();
    let status = whole.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
    let (kind, cause, remedy) = match status {
        _ if matches!(error, object_store::Error::NotSupported { .. }) => (
            io::ErrorKind::Unsupported,
            "the server does not answer range requests".into(),
            "use one that does, or copy the dataset",
        ),
        _ if whole.contains("/api/token") || whole.contains("/meta-data/") => (
            io::ErrorKind::PermissionDenied,
            "no credentials were found".into(),
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for a public bucket AWS_SKIP_SIGNATURE=true",
        ),
        _ if whole.contains("redirect without LOCATION") => {
            (io::ErrorKind::Other, "the bucket is in another region".into(), "set AWS_REGION")
        }
        Some(status) if status.starts_with("401") || status.starts_with("403") => (
            io::ErrorKind::PermissionDenied,
            format!("the server answered {status}"),
            "check the credentials (AWS_* or ~/.netrc), and that they may both list and read",
        ),
        Some(status) if status.starts_with("404") => {
            (io::ErrorKind::NotFound, "there is no such bucket".into(), "check its name and the endpoint")
        }
        Some(status) => (io::ErrorKind::Other, format!("the server answered {status}"), TRY_AGAIN),
        None => {
            let root = root.split('<').next().unwrap_or_default();
            (io::ErrorKind::ConnectionAborted, format!("the request failed, and so did its retries: {root}"), TRY_AGAIN)
        }
    };
    Error::new(ErrorKind::Io(kind), cause).with_remedy(remedy)
}

const TRY_AGAIN: &str = "check the server and the network, and try again";
