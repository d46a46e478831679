//! Requests to the Hub. Redirects are followed here, so that the token goes to the endpoint alone.

use std::{fs, io};

use http::header::{AUTHORIZATION, HeaderName, LOCATION};
use http::{HeaderValue, StatusCode};
use url::{Position, Url};

use super::copies::{home, path_variable};
use crate::runtime::Context;
use crate::storage::message::{Reply, Request};
use crate::storage::refusal::{TRY_AGAIN, failure};
use crate::storage::settings::{first_variable, secret_header, variable};
use crate::storage::transport::Transport;
use crate::{Error, Result};

const PUBLIC_HUB: &str = "https://huggingface.co";
const ERROR_CODE: HeaderName = HeaderName::from_static("x-error-code");
const MAX_REDIRECTS: usize = 10;
const LOG_IN: &str = "set HF_TOKEN, or run `hf auth login`";

/// The settings are read once, when it is made.
pub(super) struct Client {
    endpoint: Url,
    login: Option<HeaderValue>,
    transport: Transport,
}

/// How a request ended that was not to leave the Hub.
pub(super) enum Answer {
    /// With the address that gave it.
    Reply(Url, Reply),
    /// A signed address on another host.
    Elsewhere(Url),
}

/// It is read on opening, and one that expires is not renewed. Other variables of `huggingface_hub`, such as
/// `HF_PROFILE` and `HF_HUB_DISABLE_IMPLICIT_TOKEN`, are not read.
fn token() -> Option<String> {
    let file = || path_variable(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")));
    let token = first_variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| fs::read_to_string(file()?).ok())?;
    Some(token.trim_start_matches('\u{feff}').trim().to_owned()).filter(|token| !token.is_empty())
}

pub(super) fn odd_reply(fault: &str) -> Error {
    failure(io::ErrorKind::Other, format!("the Hub's reply {fault}"), "check HF_ENDPOINT, and any proxy before it")
}

impl Reply {
    /// No other 404 of the Hub's says that a file is absent.
    pub(super) fn lacks_entry(&self) -> bool {
        self.is_absent() && self.header(ERROR_CODE).is_some_and(|code| code == "EntryNotFound")
    }
}

impl Client {
    pub fn new() -> Result<Self> {
        let endpoint = Url::parse(&variable("HF_ENDPOINT").unwrap_or_else(|| PUBLIC_HUB.into())).ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Error::usage("HF_ENDPOINT is no web address").with_remedy(format!("write it as {PUBLIC_HUB}"))
        })?;
        let unusable = || Error::usage("the Hub's token holds a line break or the like").with_remedy(LOG_IN);
        let login = token().map(|token| secret_header(&format!("Bearer {token}")).ok_or_else(unusable)).transpose()?;
        Ok(Self { transport: Transport::for_hub(endpoint.scheme() == "https")?, endpoint, login })
    }

    /// It has no login in it, and no slash at its end.
    pub fn address(&self) -> String {
        let path = self.endpoint[Position::BeforePath..Position::AfterPath].trim_end_matches('/');
        format!("{}{path}", self.endpoint.origin().ascii_serialization())
    }

    /// `target` has its escapes.
    pub fn url(&self, target: &str) -> Url {
        Url::parse(&format!("{}{target}", self.address())).expect("any path may follow a web address")
    }

    pub fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin()
    }

    /// Follows redirects until one leaves the host of `url`. The request's own target is not used.
    pub fn send_within(&self, mut url: Url, request: &Request, context: &Context) -> Result<Answer> {
        for _ in 0..MAX_REDIRECTS {
            let make = || {
                let mut http = request.to_address(url.as_str())?;
                let login = self.login.clone().filter(|_| self.is_own(&url));
                http.headers_mut().extend(login.map(|login| (AUTHORIZATION, login)));
                Ok(http)
            };
            let reply = self.transport.send(make, request.limit, context)?;
            let Some(target) = reply.header(LOCATION).filter(|_| reply.status.is_redirection()) else {
                return Ok(Answer::Reply(url, reply));
            };
            let next = url.join(&target).map_err(|_| odd_reply("redirects to no address"))?;
            if next.origin() != url.origin() {
                return Ok(Answer::Elsewhere(next));
            }
            url = next;
        }
        Err(odd_reply("redirects in a circle"))
    }

    /// Follows all redirects. Returns the last address too.
    pub fn send(&self, mut url: Url, request: &Request, context: &Context) -> Result<(Url, Reply)> {
        for _ in 0..MAX_REDIRECTS {
            match self.send_within(url, request, context)? {
                Answer::Reply(url, reply) => return Ok((url, reply)),
                Answer::Elsewhere(next) => url = next,
            }
        }
        Err(odd_reply("redirects in a circle"))
    }

    /// For a reply of the Hub's own that the caller has no use for.
    pub fn refusal(&self, reply: &Reply, id: &str, revision: &str) -> Error {
        use io::ErrorKind::{NotFound, Other, PermissionDenied};
        let page = format!("{}/datasets/{id}", self.address());
        let asker = if self.login.is_some() { "the token's account" } else { "a request without a token" };
        match (reply.header(ERROR_CODE).as_deref(), reply.status) {
            (Some("GatedRepo"), _) => failure(
                PermissionDenied,
                format!("the dataset is gated, and {asker} has no access"),
                format!("ask for access at {page}, then {LOG_IN}, with a token that may read gated datasets"),
            ),
            (Some("RevisionNotFound"), _) => failure(
                NotFound,
                format!("the dataset has no revision {revision:?}"),
                format!("name one of the branches, tags or commits at {page}"),
            ),
            (Some("RepoNotFound"), _) | (None, StatusCode::UNAUTHORIZED) => failure(
                NotFound,
                format!("the Hub shows no dataset {id} to {asker}"),
                format!("check its name; if it is private, {LOG_IN}, with a valid token that may read it"),
            ),
            (_, status) => {
                let remedy = match status {
                    StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => LOG_IN,
                    StatusCode::TOO_MANY_REQUESTS => "set HF_TOKEN for a higher limit, or download the dataset",
                    StatusCode::NOT_FOUND => "check HF_ENDPOINT",
                    _ => TRY_AGAIN,
                };
                failure(Other, format!("the Hub answered {}", reply.summary()), remedy)
            }
        }
    }
}
