//! Errors for what a server refuses. Its reply may quote the request's credentials, so none of its text is passed on.

use std::fmt::Display;
use std::io;

use http::StatusCode;

use super::message::Reply;
use crate::{Error, ErrorKind};

pub(super) const TRY_AGAIN: &str = "check the server and the network, and try again";
pub(super) const CHECK_LOGIN: &str = "check the credentials (AWS_* or ~/.netrc), and that they may both list and read";
const CHECK_LOGIN_AND_FILE: &str = "check the credentials (AWS_* or ~/.netrc), and that they may both list and read, \
    since a bucket that may not be listed refuses even the files that it lacks";
const RENEW: &str = "the credentials have expired, so renew them and open the dataset again";
const SET_REGION: &str = "set AWS_REGION to the bucket's region";

/// The error codes of S3 and STS that are named, with their remedies.
const CODES: &[(&str, &str)] = &[
    ("AccessDenied", CHECK_LOGIN_AND_FILE),
    ("AccountProblem", CHECK_LOGIN),
    ("AllAccessDisabled", CHECK_LOGIN),
    ("AuthorizationHeaderMalformed", SET_REGION),
    ("ExpiredToken", RENEW),
    ("ExpiredTokenException", RENEW),
    ("IllegalLocationConstraintException", SET_REGION),
    ("InvalidAccessKeyId", CHECK_LOGIN),
    ("InvalidBucketName", "check the bucket's name"),
    ("InvalidClientTokenId", CHECK_LOGIN),
    ("InvalidIdentityToken", "check the web identity's token"),
    ("InvalidObjectState", "the object is archived, so restore it first"),
    ("InvalidToken", CHECK_LOGIN),
    ("KMS.DisabledException", "enable the key that the object is encrypted with"),
    ("PermanentRedirect", SET_REGION),
    ("RequestTimeTooSkewed", "set this machine's clock"),
    ("SignatureDoesNotMatch", CHECK_LOGIN),
    ("SlowDown", "lower `threads`, or raise AWS_MAX_ATTEMPTS"),
    ("TokenRefreshRequired", RENEW),
];

/// An outage.
pub(super) fn failure(kind: io::ErrorKind, cause: impl Display, remedy: impl Display) -> Error {
    Error::new(ErrorKind::Io(kind), cause).with_remedy(remedy).into_outage()
}

/// Whether this is a server's 403, which alone among the errors of a request has that kind.
pub(super) fn is_forbidden(error: &Error) -> bool {
    error.kind() == ErrorKind::Io(io::ErrorKind::PermissionDenied)
}

impl Reply {
    /// The text of an element of an error in XML.
    pub fn detail(&self, element: &str) -> Option<String> {
        Some(self.text().split_once(&format!("<{element}>"))?.1.split_once('<')?.0.trim().to_owned())
    }

    fn known_code(&self) -> Option<(&'static str, &'static str)> {
        let code = self.detail("Code")?;
        CODES.iter().copied().find(|&(known, _)| known == code)
    }

    pub fn says_keys_expired(&self) -> bool {
        !self.status.is_success() && self.known_code().is_some_and(|(_, remedy)| remedy == RENEW)
    }

    /// The status, with the error's code and the wait that it asks for.
    pub fn summary(&self) -> String {
        let code = self.known_code().map(|(code, _)| format!(" ({code})"));
        let wait = self.retry_after().map(|wait| format!(", and asked for a wait of {} s", wait.as_secs()));
        format!("{}{}{}", self.status, code.unwrap_or_default(), wait.unwrap_or_default())
    }

    /// For a status that the caller has no use for.
    pub fn refusal(&self) -> Error {
        let (kind, usual) = match self.status {
            StatusCode::FORBIDDEN => (io::ErrorKind::PermissionDenied, CHECK_LOGIN_AND_FILE),
            StatusCode::UNAUTHORIZED => (io::ErrorKind::Other, CHECK_LOGIN),
            _ => (io::ErrorKind::Other, TRY_AGAIN),
        };
        let remedy = self.known_code().map_or(usual, |(_, remedy)| remedy);
        failure(kind, format!("the server answered {}", self.summary()), remedy)
    }
}
