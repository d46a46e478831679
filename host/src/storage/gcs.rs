//! Google Cloud Storage, through its XML interface, which lists and serves objects as S3 does.
//!
//! Requests go without credentials until one is refused, so a public bucket is read whatever state they are in.
//! The instance's metadata is never asked.
//!
//! `STORAGE_EMULATOR_HOST` names another server, as a URL or as `host:port` for plain HTTP. If that server refuses a
//! request, it gets the token. The credentials may be a user's or a service account's.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, io};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, StatusCode};
use object_store::ClientOptions;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use once_cell::sync::OnceCell;

use super::message::{Reply, Request};
use super::refusal::failure;
use super::settings::{self, secret_header, variable};
use super::transport::Transport;
use crate::runtime::Context;
use crate::runtime::sync::PerProcess;
use crate::{Error, Result};

const SERVER: &str = "https://storage.googleapis.com";
const USUAL_CREDENTIALS: &str = ".config/gcloud/application_default_credentials.json";
const LOG_IN: &str = "check the bucket's name; for a private one, run `gcloud auth application-default login` or set \
    GOOGLE_APPLICATION_CREDENTIALS, with an account that may list and read it";

/// The settings are read once, when it is made.
pub(super) struct GoogleBucket {
    name: String,
    /// Without a slash at its end.
    address: String,
    credentials_file: Option<PathBuf>,
    is_private: AtomicBool,
    /// It keeps a token, and renews it.
    tokens: PerProcess<OnceCell<GcpCredentialProvider>>,
    options: ClientOptions,
    transport: Transport,
}

impl GoogleBucket {
    pub fn new(name: &str) -> Result<Self> {
        let server = match variable("STORAGE_EMULATOR_HOST") {
            Some(host) if !host.contains("://") => format!("http://{host}"),
            given => given.unwrap_or_else(|| SERVER.into()),
        };
        let options = settings::client_options(HeaderMap::new())?;
        let transport = Transport::for_server(&server, options.clone())?;
        let usual = || Some(env::home_dir()?.join(USUAL_CREDENTIALS)).filter(|file| file.exists());
        Ok(Self {
            name: name.into(),
            address: format!("{}/{name}", server.trim_end_matches('/')),
            credentials_file: variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from).or_else(usual),
            is_private: false.into(),
            tokens: PerProcess::default(),
            options,
            transport,
        })
    }

    pub fn send(&self, request: &Request, context: &Context) -> Result<Reply> {
        let login = self.login(context)?;
        let make = || {
            let mut http = request.to_http(&self.address)?;
            http.headers_mut().extend(login.clone().map(|login| (AUTHORIZATION, login)));
            Ok(http)
        };
        let reply = self.transport.send(make, request.limit, context)?;
        if !matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(reply);
        }
        if login.is_none() && self.credentials_file.is_some() {
            self.is_private.store(true, Relaxed);
            return self.send(request, context);
        }
        Err(failure(io::ErrorKind::PermissionDenied, format!("the server answered {}", reply.summary()), LOG_IN))
    }

    /// Nothing, while the bucket seems public. The library's errors are not passed on, as they may quote a secret.
    fn login(&self, context: &Context) -> Result<Option<HeaderValue>> {
        let Some(file) = self.credentials_file.as_ref().filter(|_| self.is_private.load(Relaxed)) else {
            return Ok(None);
        };
        let unusable = |why: &str| -> Error {
            failure(io::ErrorKind::Other, format!("the credentials in {} {why}", file.display()), LOG_IN)
        };
        let tokens = self.tokens.get().get_or_try_init(|| {
            fs::metadata(file).map_err(|_| unusable("are missing, as there is no such file"))?;
            let builder = GoogleCloudStorageBuilder::new()
                .with_bucket_name(&self.name)
                .with_application_credentials(file.to_string_lossy())
                .with_client_options(self.options.clone());
            let store = builder.build().map_err(|_| unusable("are not those of a user or a service account"))?;
            Ok::<_, Error>(store.credentials().clone())
        })?;
        let token =
            self.transport.block_on(tokens.get_credential(), context)?.map_err(|_| unusable("gave no token"))?;
        secret_header(&format!("Bearer {}", token.bearer)).map(Some).ok_or_else(|| unusable("gave no usable token"))
    }
}
