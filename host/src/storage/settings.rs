//! The environment's variables and files, and the settings that buckets and web servers share.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue};
use object_store::{ClientConfigKey, ClientOptions};

use crate::{Error, Result};

const DEFAULT_ATTEMPTS: u32 = 8;

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The value of the first that is set.
pub(super) fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

pub(super) fn is_on(setting: Option<String>) -> bool {
    setting.is_some_and(|value| matches!(value.to_lowercase().as_str(), "true" | "1" | "on" | "yes" | "y"))
}

/// The file that a variable names, or else this one in the home folder. Empty if there is none.
pub(super) fn settings_file(name: &str, usual: &str) -> String {
    let path = variable(name).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(usual)));
    let bytes = path.and_then(|path| fs::read(super::local::absolute(&path).ok()?).ok()).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()
}

/// `setting` is `AWS_MAX_ATTEMPTS`, or for S3 else the profile's `max_attempts`.
pub(super) fn attempts(setting: Option<String>) -> Result<u32> {
    let attempts = setting.map_or(Ok(DEFAULT_ATTEMPTS), |text| text.parse());
    attempts.map_err(|_| Error::usage("AWS_MAX_ATTEMPTS, or the profile's max_attempts, must be a whole number"))
}

/// For a client that sends these headers with every request.
pub(super) fn client_options(mut headers: HeaderMap) -> Result<ClientOptions> {
    headers.extend(common_headers());
    let options = ClientOptions::new().with_timeout_disabled().with_default_headers(headers);
    Ok(options.with_config(ClientConfigKey::ReadTimeout, humantime::format_duration(longest_silence()?).to_string()))
}

/// A large chunk may take any time, as long as bytes keep coming.
pub(super) fn longest_silence() -> Result<Duration> {
    humantime::parse_duration(&variable("AWS_READ_TIMEOUT").unwrap_or_else(|| "30s".into()))
        .map_err(|_| Error::usage("AWS_READ_TIMEOUT must be a time with its unit, such as 30s"))
}

/// Lengths and ranges must be those of the file itself.
pub(super) fn common_headers() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))])
}

/// Nothing, if a header cannot hold it.
pub(super) fn secret_header(secret: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(secret).ok()?;
    value.set_sensitive(true);
    Some(value)
}
