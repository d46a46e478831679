//! Getting keys from their source. What an issuer prints or sends may hold secrets, so no error quotes it.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use serde::Deserialize;

use super::keyring::Keys;
use super::source::{Role, Source};
use super::{header_value, query, require_printable, sign};
use crate::runtime::Context;
use crate::storage::message::http_request;
use crate::storage::refusal::failure;
use crate::storage::transport::{CHECK_PERIOD, Transport};
use crate::{Error, ErrorKind, Result};

const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// object_store does not tell when an instance's keys expire, but AWS replaces them at least this long before.
const INSTANCE_LIFETIME: Duration = Duration::from_secs(300);
const INSTANCE_RETRIES: usize = 5;
const PROCESS: &str = "the profile's credential_process";
const TOKEN_SERVICE: &str = "the token service (STS)";

/// As all issuers write them, in JSON or XML.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    secret_access_key: String,
    #[serde(alias = "Token")]
    session_token: Option<String>,
    expiration: Option<String>,
}

#[derive(Deserialize)]
struct Grant {
    #[serde(rename = "Credentials")]
    credentials: Issued,
}

#[derive(Deserialize)]
struct AssumedRole {
    #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult")]
    grant: Grant,
}

impl Source {
    pub fn fetch(&self, transport: &Transport, context: &Context) -> Result<Keys> {
        match self {
            Self::Fixed { key_id, secret_key, token } => {
                let credential =
                    AwsCredential { key_id: key_id.clone(), secret_key: secret_key.clone(), token: token.clone() };
                Ok(Keys::new(credential, None))
            }
            Self::Process { program, arguments, environment } => {
                let mut command = Command::new(program);
                command.args(arguments).env_clear().envs(environment.iter().cloned());
                into_keys(PROCESS, serde_json::from_slice(&run(command, context)?).ok())
            }
            Self::Container { address, token, token_file } => {
                let issuer = "the container's agent";
                let token = token_file.as_deref().map(read_token).transpose()?.or_else(|| token.clone());
                let request = || -> Result<HttpRequest> {
                    let mut request = http_request(Method::GET, address)?;
                    if let Some(token) = &token {
                        request.headers_mut().insert(AUTHORIZATION, header_value(token)?);
                    }
                    Ok(request)
                };
                into_keys(issuer, serde_json::from_str(&ask(issuer, request, transport, context)?).ok())
            }
            Self::Instance(builder) => of_instance(builder, transport, context),
            Self::WebIdentity { role, token_file } => {
                let action =
                    [("Action", "AssumeRoleWithWebIdentity".to_owned()), ("WebIdentityToken", read_token(token_file)?)];
                assume(|| role.request(&action), transport, context)
            }
            Self::AssumedRole { role, base } => {
                let base = base.fetch(transport, context)?;
                let authorizer = AwsAuthorizer::new(&base.credential, "sts", &role.region);
                assume(|| sign(role.request(&[("Action", "AssumeRole".to_owned())])?, &authorizer), transport, context)
            }
            Self::Session { base, address, region } => {
                let base = base.fetch(transport, context)?;
                let authorizer = AwsAuthorizer::new(&base.credential, "s3", region);
                let request = || sign(http_request(Method::GET, address)?, &authorizer);
                let answer = ask("the bucket", request, transport, context)?;
                into_keys("the bucket", quick_xml::de::from_str::<Grant>(&answer).ok().map(|grant| grant.credentials))
            }
        }
    }
}

impl Role {
    fn request(&self, action: &[(&str, String)]) -> Result<HttpRequest> {
        let mut request = http_request(Method::POST, &self.address)?;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        *request.body_mut() = format!("{}&{}", query(action), query(&self.parameters)).into();
        Ok(request)
    }
}

fn no_keys(issuer: &str, cause: impl Display) -> Error {
    let remedy = "check it and its settings, or put the credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    failure(io::ErrorKind::Other, format!("{issuer} gave no credentials: {cause}"), remedy)
}

fn into_keys(issuer: &str, issued: Option<Issued>) -> Result<Keys> {
    let issued = issued.ok_or_else(|| no_keys(issuer, "its answer has no AccessKeyId and SecretAccessKey"))?;
    let expiry = issued.expiration.as_deref().map(chrono::DateTime::parse_from_rfc3339).transpose();
    let expiry = expiry.map_err(|_| no_keys(issuer, "its Expiration is not a time as in RFC 3339"))?;
    let token = issued.session_token.filter(|token| !token.is_empty());
    require_printable(&issued.access_key_id)?;
    require_printable(token.as_deref().unwrap_or_default())?;
    let credential = AwsCredential { key_id: issued.access_key_id, secret_key: issued.secret_access_key, token };
    Ok(Keys::new(credential, expiry.map(SystemTime::from)))
}

/// Its owner replaces it from time to time, so it is read at each use.
fn read_token(file: &Path) -> Result<String> {
    let token = fs::read_to_string(file).map_err(|error| no_keys(&format!("the token's file {file:?}"), error))?;
    Ok(token.trim().to_owned())
}

fn ask(
    issuer: &str,
    request: impl Fn() -> Result<HttpRequest>,
    transport: &Transport,
    context: &Context,
) -> Result<String> {
    let reply = match transport.send(request, MAX_ANSWER_BYTES, context) {
        Err(error) if error.kind() != ErrorKind::Interrupted => return Err(no_keys(issuer, error.cause())),
        reply => reply?,
    };
    if !reply.status.is_success() {
        return Err(no_keys(issuer, format!("it answered {}", reply.summary())));
    }
    Ok(reply.text())
}

fn assume(request: impl Fn() -> Result<HttpRequest>, transport: &Transport, context: &Context) -> Result<Keys> {
    let answer = ask(TOKEN_SERVICE, request, transport, context)?;
    into_keys(TOKEN_SERVICE, quick_xml::de::from_str::<AssumedRole>(&answer).ok().map(|role| role.grant.credentials))
}

fn of_instance(builder: &AmazonS3Builder, transport: &Transport, context: &Context) -> Result<Keys> {
    let none = |_: object_store::Error| {
        let remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for a public bucket \
                      AWS_SKIP_SIGNATURE=true";
        failure(io::ErrorKind::Other, "no credentials were found", remedy)
    };
    let retry = RetryConfig { max_retries: INSTANCE_RETRIES, ..RetryConfig::default() };
    let store = builder.clone().with_retry(retry).build().map_err(none)?;
    let found = transport.block_on(store.credentials().get_credential(), context)?.map_err(none)?;
    let credential = AwsCredential {
        key_id: found.key_id.clone(),
        secret_key: found.secret_key.clone(),
        token: found.token.clone(),
    };
    Ok(Keys::new(credential, Some(SystemTime::now() + INSTANCE_LIFETIME)))
}

/// Returns what it prints. Reading that must not block, or Ctrl-C would go unnoticed.
fn run(mut command: Command, context: &Context) -> Result<Vec<u8>> {
    let failed = |error: io::Error| no_keys(PROCESS, error);
    let (output, input) = io::pipe().map_err(failed)?;
    rustix::io::ioctl_fionbio(&output, true).map_err(|error| failed(error.into()))?;
    let mut child = command.stdout(input).stderr(Stdio::null()).spawn().map_err(failed)?;
    let mut output = output.take(MAX_ANSWER_BYTES);
    let mut printed = Vec::new();
    loop {
        let status = child.try_wait().map_err(failed)?;
        // This keeps what has come so far, and fails when nothing more has.
        _ = output.read_to_end(&mut printed);
        match status {
            Some(status) if status.success() => return Ok(printed),
            Some(status) => return Err(no_keys(PROCESS, format!("it ended with {status}"))),
            None => thread::sleep(CHECK_PERIOD),
        }
        let too_long = (output.limit() == 0).then(|| no_keys(PROCESS, "it prints without end"));
        if let Some(error) = context.check().err().or(too_long) {
            _ = child.kill().and_then(|()| child.wait());
            return Err(error);
        }
    }
}
