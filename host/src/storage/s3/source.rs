//! Choosing where credentials come from.
//!
//! The first of these that is set gives them. The keys of the first two are fixed, and all others are renewed.
//!
//! - `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, with `AWS_SESSION_TOKEN` if they are temporary.
//! - The profile's keys. Its role comes before them, and its command before keys that stand in `~/.aws/config`.
//! - The profile's `role_arn`, with `source_profile`, `credential_source` or `web_identity_token_file`. `external_id`,
//!   `role_session_name` and `duration_seconds` apply.
//! - The profile's `credential_process`.
//! - `AWS_WEB_IDENTITY_TOKEN_FILE` with `AWS_ROLE_ARN`.
//! - A container's agent, at `AWS_CONTAINER_CREDENTIALS_RELATIVE_URI` or `AWS_CONTAINER_CREDENTIALS_FULL_URI`. It gets
//!   the token of `AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE` or `AWS_CONTAINER_AUTHORIZATION_TOKEN`.
//! - The instance's metadata. With `AWS_EC2_METADATA_DISABLED=true` it is not asked, and requests go unsigned.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

use super::endpoint::token_service;
use super::profile::{KEYS, Profiles, Section, unusable};
use super::require_printable;
use crate::storage::local::absolute;
use crate::storage::settings::{first_variable, is_on, variable};
use crate::{Error, Result};

const CONTAINER_HOST: &str = "http://169.254.170.2";
/// A longer chain of `source_profile` is taken for a loop.
const MAX_ROLES: usize = 16;
const EXPORT: &str = "set its keys with `aws configure export-credentials --format env`";

/// Holds all that it takes to get keys, so that a later change of the environment does not change them.
pub(super) enum Source {
    Fixed { key_id: String, secret_key: String, token: Option<String> },
    Process { program: String, arguments: Vec<String>, environment: Vec<(OsString, OsString)> },
    Container { address: String, token: Option<String>, token_file: Option<PathBuf> },
    Instance(Box<AmazonS3Builder>),
    WebIdentity { role: Role, token_file: PathBuf },
    AssumedRole { role: Role, base: Box<Source> },
    Session { base: Box<Source>, address: String, region: String },
}

pub(super) struct Role {
    /// Of the token service.
    pub address: String,
    pub region: String,
    pub parameters: Vec<(&'static str, String)>,
}

impl Source {
    /// Nothing, if requests are to go unsigned.
    pub fn choose(profiles: &Profiles, region: &str) -> Result<Option<Self>> {
        if is_on(variable("AWS_SKIP_SIGNATURE")) {
            return Ok(None);
        }
        if let Some(source) = Self::of_variables()? {
            return Ok(Some(source));
        }
        if let Some(source) = Self::of_profile(&profiles.name, 0, profiles, region)? {
            return Ok(Some(source));
        }
        let profile = profiles.profile(&profiles.name).unwrap_or_default();
        if let Some((arn, file)) = profiles.setting("role_arn").zip(profiles.setting("web_identity_token_file")) {
            let role = Role::new(arn, &profile, profiles, region)?;
            return Ok(Some(Self::WebIdentity { role, token_file: absolute(file.as_ref())? }));
        }
        Ok(Self::of_container()?.or_else(Self::of_instance))
    }

    fn fixed(key_id: String, secret_key: Option<String>, token: Option<String>) -> Result<Self> {
        let half = || Error::usage("the AWS key id has no secret key beside it").with_remedy("set both in one place");
        require_printable(&key_id)?;
        require_printable(token.as_deref().unwrap_or_default())?;
        Ok(Self::Fixed { key_id, secret_key: secret_key.ok_or_else(half)?, token })
    }

    fn of_variables() -> Result<Option<Self>> {
        let token = first_variable(&["AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_TOKEN"]);
        variable("AWS_ACCESS_KEY_ID").map(|id| Self::fixed(id, variable("AWS_SECRET_ACCESS_KEY"), token)).transpose()
    }

    /// `depth` counts the roles that lead to this profile.
    fn of_profile(name: &str, depth: usize, profiles: &Profiles, region: &str) -> Result<Option<Self>> {
        let profile = profiles.profile(name).unwrap_or_default();
        let [key_id, secret_key, token] = KEYS.map(|key| profile.get(key).cloned());
        // As a source, a profile gives its keys before its role. So it can be its own source.
        if let Some(arn) = profile.get("role_arn").filter(|_| depth == 0 || key_id.is_none()) {
            let role = Role::new(arn.clone(), &profile, profiles, region)?;
            let identity = profile.get("web_identity_token_file").cloned();
            let has_base = profile.contains_key("source_profile") || profile.contains_key("credential_source");
            if let Some(file) = identity.or_else(|| variable("AWS_WEB_IDENTITY_TOKEN_FILE").filter(|_| !has_base)) {
                return Ok(Some(Self::WebIdentity { role, token_file: absolute(file.as_ref())? }));
            }
            let base = Self::base_of_role(name, &profile, depth, profiles, region)?;
            return Ok(Some(Self::AssumedRole { role, base: Box::new(base) }));
        }
        if let Some(key_id) = key_id {
            return Self::fixed(key_id, secret_key, token).map(Some);
        }
        if let Some(command) = profile.get("credential_process") {
            let mut words = shlex::split(command).unwrap_or_default().into_iter();
            let unclear = || unusable(name, "has a credential_process that is no command", "check its quotes");
            let program = words.next().ok_or_else(unclear)?;
            let environment = env::vars_os().collect();
            return Ok(Some(Self::Process { program, arguments: words.collect(), environment }));
        }
        if ["sso_session", "sso_start_url", "login_session"].iter().any(|&key| profile.contains_key(key)) {
            return Err(unusable(name, "gets its keys by signing in", EXPORT));
        }
        Ok(None)
    }

    /// The keys that ask for a profile's role.
    fn base_of_role(name: &str, profile: &Section, depth: usize, profiles: &Profiles, region: &str) -> Result<Self> {
        if profile.contains_key("mfa_serial") {
            return Err(unusable(name, "needs a code from an MFA device", EXPORT));
        }
        if depth >= MAX_ROLES {
            return Err(unusable(name, "is in a loop of source_profile", "give one of those profiles keys"));
        }
        let base = match (profile.get("source_profile"), profile.get("credential_source").map(String::as_str)) {
            (Some(source), None) => Self::of_profile(source, depth + 1, profiles, region)?,
            (None, Some("Environment")) => Self::of_variables()?,
            (None, Some("EcsContainer")) => Self::of_container()?,
            (None, Some("Ec2InstanceMetadata")) => Self::of_instance(),
            _ => None,
        };
        let remedy = "give it either a source_profile or a credential_source that has keys";
        base.ok_or_else(|| unusable(name, "has no keys to ask for its role with", remedy))
    }

    fn of_container() -> Result<Option<Self>> {
        let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("{CONTAINER_HOST}{path}"));
        let Some(address) = relative.or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) else {
            return Ok(None);
        };
        let token_file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
        let token_file = token_file.map(|file| absolute(file.as_ref())).transpose()?;
        Ok(Some(Self::Container { address, token: variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"), token_file }))
    }

    fn of_instance() -> Option<Self> {
        if is_on(variable("AWS_EC2_METADATA_DISABLED")) {
            return None;
        }
        // The builder wants a bucket, but only its provider of credentials is used.
        let mut builder = AmazonS3Builder::new().with_bucket_name("unused");
        if let Some(address) = first_variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"]) {
            builder = builder.with_metadata_endpoint(address.trim_end_matches('/'));
        }
        if let Some(fallback) = variable("AWS_IMDSV1_FALLBACK") {
            builder = builder.with_config(AmazonS3ConfigKey::ImdsV1Fallback, fallback);
        }
        Some(Self::Instance(Box::new(builder)))
    }
}

impl Role {
    fn new(arn: String, profile: &Section, profiles: &Profiles, region: &str) -> Result<Self> {
        let session = profile.get("role_session_name").cloned().or_else(|| variable("AWS_ROLE_SESSION_NAME"));
        let mut parameters = vec![
            ("Version", "2011-06-15".to_owned()),
            ("RoleArn", arn),
            ("RoleSessionName", session.unwrap_or_else(|| "epifeed".into())),
        ];
        for (parameter, key) in [("ExternalId", "external_id"), ("DurationSeconds", "duration_seconds")] {
            parameters.extend(profile.get(key).map(|value| (parameter, value.clone())));
        }
        Ok(Self { address: token_service(region, profiles)?, region: region.into(), parameters })
    }
}
