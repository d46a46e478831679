//! What S3 adds to HTTP: AWS's settings, credentials, signatures, regions and listings.
//!
//! The region is `AWS_REGION`, `AWS_DEFAULT_REGION`, the profile's `region` or else `us-east-1`. If the server names
//! another, that one is used. `AWS_CA_BUNDLE`, or the profile's `ca_bundle`, names authorities to trust beside the
//! system's. The other `AWS_*` variables that the crate `object_store` has for reading apply too.
//!
//! No test reaches AWS's own host names, `addressing_style`, S3 Express, customers' encryption keys,
//! `AWS_CONTAINER_CREDENTIALS_RELATIVE_URI` or the instance's metadata.

mod credentials;
mod endpoint;
mod keyring;
mod listing;
mod profile;
mod source;

use std::sync::Mutex;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::HeaderName;
use http::{HeaderMap, HeaderValue};
use md5::{Digest, Md5};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use object_store::{Certificate, ClientConfigKey, ClientOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::endpoint::Endpoint;
use self::keyring::Keyring;
pub(super) use self::listing::is_stray;
use self::profile::Profiles;
use self::source::Source;
use super::message::{Reply, Request};
use super::settings::{self, first_variable, is_on, variable};
use super::transport::Transport;
use crate::error::AtPath;
use crate::runtime::Context;
use crate::runtime::sync::{PerProcess, lock};
use crate::{Error, Result};

/// What a signature expects to be escaped, in a query and in a key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_KEY: &AsciiSet = &ESCAPED.remove(b'/');

/// The settings are read once, when it is made.
pub(super) struct Bucket {
    endpoint: Endpoint,
    configured_region: String,
    /// The region that the server has named in its place.
    named_region: PerProcess<Mutex<Option<String>>>,
    /// Absent if requests go unsigned.
    keyring: Option<Keyring>,
    signs_payload: bool,
    requester_pays: bool,
    /// With the key that the objects are encrypted by, if it is the customer's.
    encryption: HeaderMap,
    transport: Transport,
}

impl Bucket {
    pub fn new(name: &str) -> Result<Self> {
        let profiles = Profiles::read()?;
        let region = first_variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]).or_else(|| profiles.get("region"));
        let region = region.unwrap_or_else(|| "us-east-1".into());
        require_printable(&region)?;
        let endpoint = Endpoint::new(name, &region, &profiles)?;
        let options = client_options(&profiles)?;
        let attempts = settings::attempts(profiles.setting("max_attempts"))?;
        let mut source = Source::choose(&profiles, &region)?;
        if endpoint.has_sessions() {
            let address = format!("{}?session", endpoint.address(&region));
            source = source.map(|base| Source::Session { base: Box::new(base), address, region: region.clone() });
        }
        // A container's agent speaks plain HTTP, whatever the bucket does.
        let issuer = Transport::new(options.clone().with_allow_http(true), attempts);
        let transport =
            Transport::new(options.with_allow_http(endpoint.address(&region).starts_with("http:")), attempts);
        transport.client()?;
        let payer = variable("AWS_REQUEST_PAYER");
        Ok(Self {
            endpoint,
            configured_region: region,
            named_region: PerProcess::default(),
            keyring: source.map(|source| Keyring::new(source, issuer)),
            signs_payload: !is_on(variable("AWS_UNSIGNED_PAYLOAD")),
            requester_pays: payer.as_ref().is_some_and(|payer| payer.eq_ignore_ascii_case("requester")) || is_on(payer),
            encryption: encryption_headers()?,
            transport,
        })
    }

    /// Follows the server to another region once, and renews expired keys once.
    pub fn send(&self, request: &Request, context: &Context) -> Result<Reply> {
        let mut may_move = true;
        let mut may_renew = self.keyring.as_ref().is_some_and(Keyring::can_renew);
        loop {
            let named = lock(self.named_region.get()).clone();
            let region = named.unwrap_or_else(|| self.configured_region.clone());
            let keys = self.keyring.as_ref().map(|keyring| keyring.keys(context)).transpose()?;
            let signed = || self.signed(request, &region, keys.as_ref().map(|keys| &keys.credential));
            let reply = self.transport.send(signed, request.limit, context)?;
            if may_move && let Some(right) = named_region(&reply).filter(|right| *right != region) {
                *lock(self.named_region.get()) = Some(right);
                may_move = false;
            } else if let Some(keys) = keys.filter(|_| may_renew && reply.says_keys_expired()) {
                keys.retire();
                may_renew = false;
            } else {
                return Ok(reply);
            }
        }
    }

    fn signed(&self, request: &Request, region: &str, credential: Option<&AwsCredential>) -> Result<HttpRequest> {
        let mut http = request.to_http(&self.endpoint.address(region))?;
        if request.target.starts_with('/') {
            http.headers_mut().extend(self.encryption.clone());
        }
        let Some(credential) = credential else { return Ok(http) };
        let mut token = credential.token.clone();
        if let Some(session) = token.take_if(|_| self.endpoint.has_sessions()) {
            http.headers_mut().insert("x-amz-s3session-token", header_value(&session)?);
        }
        let credential =
            AwsCredential { key_id: credential.key_id.clone(), secret_key: credential.secret_key.clone(), token };
        let authorizer = AwsAuthorizer::new(&credential, "s3", region);
        sign(http, &authorizer.with_sign_payload(self.signs_payload).with_request_payer(self.requester_pays))
    }
}

fn sign(mut request: HttpRequest, authorizer: &AwsAuthorizer<'_>) -> Result<HttpRequest> {
    authorizer.try_authorize(&mut request, None).map_err(Error::usage)?;
    Ok(request)
}

/// The region that a redirect or a complaint about the signature names. It may become part of a host's name.
fn named_region(reply: &Reply) -> Option<String> {
    if !matches!(reply.status.as_u16(), 301 | 302 | 307 | 400) {
        return None;
    }
    let region = reply.header(HeaderName::from_static("x-amz-bucket-region")).or_else(|| reply.detail("Region"))?;
    let is_name = !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_name.then_some(region)
}

fn client_options(profiles: &Profiles) -> Result<ClientOptions> {
    let mut options = settings::client_options(HeaderMap::new())?;
    // Such as AWS_PROXY_URL and AWS_CONNECT_TIMEOUT.
    for (name, _) in env::vars_os() {
        if let Some(name) = name.to_str()
            && let Some(key) = name.strip_prefix("AWS_")
            && let Ok(key) = key.to_lowercase().parse::<ClientConfigKey>()
            && let Some(value) = variable(name)
        {
            options = options.with_config(key, value);
        }
    }
    let Some(bundle) = profiles.setting("ca_bundle") else { return Ok(options) };
    let bundle = super::local::absolute(bundle.as_ref())?;
    let authorities = Certificate::from_pem_bundle(&fs::read(&bundle).at(&bundle)?).unwrap_or_default();
    if authorities.is_empty() {
        let empty = Error::usage("it holds no certificate in PEM form").in_file(bundle);
        return Err(empty.with_remedy("correct AWS_CA_BUNDLE, or the profile's ca_bundle"));
    }
    Ok(authorities.into_iter().fold(options, ClientOptions::with_root_certificate))
}

fn encryption_headers() -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if variable("AWS_SERVER_SIDE_ENCRYPTION").as_deref() == Some("sse-c") {
        let unusable = || Error::usage("AWS_SSE_CUSTOMER_KEY_BASE64 must hold the key of sse-c, in Base64");
        let key = variable("AWS_SSE_CUSTOMER_KEY_BASE64").ok_or_else(unusable)?;
        let digest = Md5::digest(BASE64_STANDARD.decode(&key).map_err(|_| unusable())?);
        let digest = BASE64_STANDARD.encode(digest.as_slice());
        headers.insert("x-amz-server-side-encryption-customer-algorithm", HeaderValue::from_static("AES256"));
        headers.insert("x-amz-server-side-encryption-customer-key", header_value(&key)?);
        headers.insert("x-amz-server-side-encryption-customer-key-md5", header_value(&digest)?);
    }
    Ok(headers)
}

fn header_value(secret: &str) -> Result<HeaderValue> {
    settings::secret_header(secret).ok_or_else(unprintable)
}

/// object_store panics on a value that cannot go into a header.
fn require_printable(value: &str) -> Result<()> {
    if value.bytes().all(|byte| byte.is_ascii_graphic()) { Ok(()) } else { Err(unprintable()) }
}

fn unprintable() -> Error {
    Error::usage("the AWS key, token, region or endpoint holds a space or a line break").with_remedy("remove it")
}

pub(super) fn escape_key(key: &str) -> String {
    utf8_percent_encode(key, ESCAPED_IN_KEY).to_string()
}

/// For a URL or the body of a form.
fn query(pairs: &[(&str, String)]) -> String {
    let pairs = pairs.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
    Vec::from_iter(pairs).join("&")
}
