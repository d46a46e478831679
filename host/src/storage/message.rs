//! A request for a file or a listing, and a server's reply.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, DATE, HeaderName, RANGE, RETRY_AFTER, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode};
use object_store::client::{HttpRequest, HttpRequestBody};
use url::Url;

use crate::{Error, Result};

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");

pub(super) struct Request {
    pub method: Method,
    /// What follows the address of the bucket or host, with its escapes.
    pub target: String,
    /// Not empty.
    pub range: Option<Range<u64>>,
    /// The most bytes of the reply's body that are wanted.
    pub limit: u64,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Absent if it is longer than was wanted.
    pub body: Option<Bytes>,
}

impl Request {
    pub fn to_http(&self, base: &str) -> Result<HttpRequest> {
        self.to_address(&format!("{base}{}", self.target))
    }

    /// For a whole address, in place of the target.
    pub fn to_address(&self, address: &str) -> Result<HttpRequest> {
        let mut request = http_request(self.method.clone(), address)?;
        if let Some(range) = &self.range {
            let range = format!("bytes={}-{}", range.start, range.end - 1);
            request.headers_mut().insert(RANGE, range.parse().expect("digits are printable"));
        }
        Ok(request)
    }
}

/// object_store panics on an address that it cannot parse, so each is parsed here first.
pub(super) fn http_request(method: Method, address: &str) -> Result<HttpRequest> {
    let unusable = || Error::usage("the server's address is not usable").with_remedy("check its host and its port");
    let url = Url::parse(address).map_err(|_| unusable())?;
    http::Request::builder().method(method).uri(url.as_str()).body(HttpRequestBody::empty()).map_err(|_| unusable())
}

impl Reply {
    /// A header may hold any bytes.
    pub fn header(&self, name: HeaderName) -> Option<String> {
        self.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.body.as_deref().unwrap_or_default()).into_owned()
    }

    /// No other status says that a file is not there.
    pub fn is_absent(&self) -> bool {
        matches!(self.status, StatusCode::NOT_FOUND | StatusCode::GONE)
    }

    pub fn is_whole_file(&self) -> bool {
        matches!(self.status, StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION)
    }

    pub fn content_length(&self) -> Option<u64> {
        let is_plain = !self.headers.contains_key(TRANSFER_ENCODING) && !self.is_encoded();
        self.header(CONTENT_LENGTH).filter(|_| is_plain)?.parse().ok()
    }

    /// Whether the body ends where the connection does, so that a break looks like its end.
    pub fn is_open_ended(&self) -> bool {
        !self.headers.contains_key(CONTENT_LENGTH) && !self.headers.contains_key(TRANSFER_ENCODING)
    }

    /// The length of the whole file, if the reply tells it.
    pub fn file_length(&self) -> Option<u64> {
        if self.is_whole_file() {
            return self.content_length();
        }
        self.header(CONTENT_RANGE).filter(|_| !self.is_encoded())?.rsplit_once('/')?.1.parse().ok()
    }

    /// Where in the file the body begins. Nothing, if it is not as long as the range that it claims to be.
    pub fn first_byte(&self) -> Option<u64> {
        if self.is_whole_file() {
            return Some(0);
        }
        let range = self.header(CONTENT_RANGE)?;
        let (first, rest) = range.trim_start_matches(|letter: char| !letter.is_ascii_digit()).split_once('-')?;
        let first: u64 = first.parse().ok()?;
        let last: u64 = rest.split('/').next()?.parse().ok()?;
        let length = self.body.as_ref()?.len() as u64;
        (last.checked_sub(first)? == length.checked_sub(1)?).then_some(first)
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.stated_wait().or_else(|| self.time_to_new_quota().filter(|_| self.status == StatusCode::TOO_MANY_REQUESTS))
    }

    /// As in `RateLimit: "resolvers";r=0;t=120`, which the Hugging Face Hub sends with every reply. It may list quotas
    /// that have requests left too.
    fn time_to_new_quota(&self) -> Option<Duration> {
        let number =
            |quota: &str, key: &str| quota.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse().ok());
        let quotas = self.header(RATE_LIMIT)?;
        let used_up = quotas.split(',').filter(|quota| number(quota, "r=").is_none_or(|left: u64| left == 0));
        used_up.filter_map(|quota| number(quota, "t=")).max().map(Duration::from_secs)
    }

    /// A date counts from the server's own clock.
    fn stated_wait(&self) -> Option<Duration> {
        if let Ok(seconds) = self.header(RETRY_AFTER)?.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let date = |name: HeaderName| httpdate::parse_http_date(&self.header(name)?).ok();
        date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date() {
        let wait = |text: &str| {
            let now = "Mon, 05 Jan 2026 10:00:00 GMT";
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap()), (DATE, now.parse().unwrap())]);
            Reply { status: StatusCode::TOO_MANY_REQUESTS, headers, body: None }.retry_after()
        };
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        assert_eq!(wait("Mon, 05 Jan 2026 10:01:00 GMT"), Some(Duration::from_secs(60)));
        assert_eq!(wait("Mon, 05 Jan 2026 09:00:00 GMT"), None);
        assert_eq!(wait("soon"), None);
    }
}
