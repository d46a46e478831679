//! How to reach a bucket or a web server, from the environment and the usual files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, HeaderMap, HeaderValue, ObjectStore, RetryConfig};

use crate::{Error, Result};

const DEFAULT_ATTEMPTS: usize = 8;

/// All that a client is made from. Making one reads no variable and no file of AWS's.
pub(super) struct Settings {
    builder: Builder,
    pub retry: RetryConfig,
}

enum Builder {
    S3(Box<AmazonS3Builder>),
    Http(Box<HttpBuilder>),
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The file that a variable names, or else this one in the home folder. Empty if there is none.
fn settings_file(name: &str, usual: &str) -> String {
    let path = variable(name).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(usual)));
    let text = path.and_then(|path| fs::read_to_string(super::local::absolute(&path).ok()?).ok()).unwrap_or_default();
    text.trim_start_matches('\u{feff}').into()
}

impl Settings {
    /// `origin` is `s3://bucket` or `https://host`.
    pub fn read(origin: &str) -> Result<Self> {
        let attempts = variable("AWS_MAX_ATTEMPTS").map_or(Ok(DEFAULT_ATTEMPTS), |text| text.parse());
        let attempts = attempts.map_err(|_| Error::usage("AWS_MAX_ATTEMPTS must be a whole number"))?;
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(8), base: 3.0 };
        let retry =
            RetryConfig { backoff, max_retries: attempts.saturating_sub(1), retry_timeout: Duration::from_secs(180) };
        // A large chunk may take any time, as long as bytes keep coming.
        let silence = variable("AWS_READ_TIMEOUT").unwrap_or_else(|| "30s".into());
        if humantime::parse_duration(&silence).is_err() {
            return Err(Error::usage("AWS_READ_TIMEOUT must be a time with its unit, such as 30s"));
        }
        let options = ClientOptions::new().with_timeout_disabled().with_config(ClientConfigKey::ReadTimeout, silence);
        let builder = match origin.strip_prefix("s3://") {
            Some(bucket) => Builder::S3(Box::new(s3(options)?.with_bucket_name(bucket).with_retry(retry.clone()))),
            None => {
                let options = options.with_allow_http(origin.starts_with("http:")).with_default_headers(login(origin));
                let builder =
                    HttpBuilder::new().with_url(origin).with_client_options(options).with_retry(retry.clone());
                Builder::Http(Box::new(builder))
            }
        };
        Ok(Self { builder, retry })
    }

    pub fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        let client: object_store::Result<Arc<dyn ObjectStore>> = match &self.builder {
            Builder::S3(builder) => builder.clone().build().map(|store| Arc::new(store) as _),
            Builder::Http(builder) => builder.clone().build().map(|store| Arc::new(store) as _),
        };
        client.map_err(|error| Error::usage(error).with_remedy("check the URL and the AWS_* variables"))
    }
}

fn s3(options: ClientOptions) -> Result<AmazonS3Builder> {
    let profile = profile()?;
    let mut builder = AmazonS3Builder::new().with_client_options(options);
    let mut shared = vec![("region", Key::DefaultRegion), ("endpoint_url", Key::Endpoint)];
    // Keys come from one place or the other, never half from each.
    if variable("AWS_ACCESS_KEY_ID").is_none() {
        let keys = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
        shared.extend(["aws_access_key_id", "aws_secret_access_key", "aws_session_token"].into_iter().zip(keys));
    }
    let of_profile = shared.into_iter().filter_map(|(name, key)| Some((key, profile.get(name)?.clone())));
    let of_variables = env::vars_os().filter_map(|(name, _)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
        let key = name.to_ascii_lowercase().parse::<Key>().ok()?;
        let is_left_over = matches!(key, Key::SecretAccessKey | Key::Token) && variable("AWS_ACCESS_KEY_ID").is_none();
        Some((key, variable(name).filter(|_| !is_left_over)?))
    });
    // The first default region to be set stays, so the variables go both before and after the profile.
    let of_variables: Vec<_> = of_variables.collect();
    for (key, value) in of_variables.iter().cloned().chain(of_profile).chain(of_variables.iter().cloned()) {
        builder = builder.with_config(key, value);
    }

    let given = |keys: &[Key]| keys.iter().find_map(|key| builder.get_config_value(key));
    let endpoint = given(&[Key::S3Endpoint, Key::Endpoint]).unwrap_or_default();
    if endpoint.contains('@')
        || !(endpoint.is_empty() || endpoint.starts_with("http://") || endpoint.starts_with("https://"))
    {
        return Err(
            Error::usage("the S3 endpoint is not usable").with_remedy("write it as https://host:port, without a login")
        );
    }
    // object_store panics on a value that cannot go into a header.
    let is_printable = |key| given(&[key]).is_none_or(|value| value.bytes().all(|byte| byte.is_ascii_graphic()));
    if ![Key::AccessKeyId, Key::Token, Key::Region, Key::Endpoint, Key::S3Endpoint].into_iter().all(is_printable) {
        let odd = Error::usage("the AWS key, token, region or endpoint holds a space or a line break");
        return Err(odd.with_remedy("remove it"));
    }
    // object_store takes two of these only in pairs, and otherwise asks the instance's metadata service.
    let sources: [&[Key]; 4] = [
        &[Key::AccessKeyId],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    let is_anonymous = !sources.iter().any(|keys| keys.iter().all(|&key| given(&[key]).is_some()))
        && variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if is_anonymous {
        builder = builder.with_skip_signature(true);
    }
    Ok(builder.with_allow_http(endpoint.starts_with("http://")))
}

/// The settings of the profile in use, from both of AWS's files.
fn profile() -> Result<BTreeMap<String, String>> {
    let named = variable("AWS_PROFILE");
    let name = named.as_deref().unwrap_or("default");
    let mut settings = BTreeMap::new();
    let mut found = false;
    for (file, usual) in [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")] {
        let mut inside = false;
        for line in settings_file(file, usual).lines().map(str::trim) {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
                inside = section.trim().trim_start_matches("profile ").trim() == name;
                found |= inside;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| inside) {
                settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
            }
        }
    }
    let is_indirect = ["sso_session", "sso_start_url", "credential_process", "role_arn"]
        .iter()
        .any(|key| settings.contains_key(*key));
    let (cause, remedy) = match variable("AWS_ACCESS_KEY_ID") {
        None if named.is_some() && !found => ("is in neither of AWS's files", "correct AWS_PROFILE"),
        None if is_indirect && variable("AWS_SKIP_SIGNATURE").is_none() => {
            ("gets its keys from another service", "set them with `aws configure export-credentials --format env`")
        }
        _ => return Ok(settings),
    };
    Err(Error::usage(format!("the profile {name:?} {cause}")).with_remedy(remedy))
}

/// The header for this host's entry in `.netrc`, if it has one. A `default` entry is sent to nobody.
fn login(origin: &str) -> HeaderMap {
    let host = origin.split_once("://").and_then(|(_, authority)| authority.split(':').next());
    let text = settings_file("NETRC", ".netrc");
    let mut words = text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
    let mut inside = false;
    let mut entry = BTreeMap::new();
    let mut headers = HeaderMap::new();
    while let Some(word) = words.next() {
        match word {
            "machine" => inside = words.next() == host && entry.is_empty(),
            "default" => inside = false,
            "login" | "password" | "account" => {
                entry.extend(words.next().filter(|_| inside).map(|value| (word, value)))
            }
            _ => {}
        }
    }
    if let Some(password) = entry.get("password") {
        let pair = BASE64_STANDARD.encode(format!("{}:{password}", entry.get("login").unwrap_or(&"")));
        let mut value = HeaderValue::from_str(&format!("Basic {pair}")).expect("Base64 is printable");
        value.set_sensitive(true);
        headers.insert("authorization", value);
    }
    headers
}
