//! The addresses of a bucket and of the token service.
//!
//! Another server is named by `AWS_ENDPOINT_URL_S3` or `AWS_ENDPOINT_URL_STS`, by `AWS_ENDPOINT_URL`, or by the
//! profile's `endpoint_url`, which may stand under `s3` or `sts` in its `services` section. It may speak plain HTTP.
//! `ignore_configured_endpoint_urls` goes to AWS whatever those say, and `use_fips_endpoint` and
//! `use_dualstack_endpoint` choose among AWS's hosts. Each of those three is also a variable, in capitals and with
//! `AWS_` before it. `addressing_style = virtual` under `s3` puts the bucket in the host's name.

use url::Url;

use super::profile::Profiles;
use super::require_printable;
use crate::storage::settings::{first_variable, is_on, variable};
use crate::{Error, Result};

pub(super) enum Endpoint {
    /// The bucket's address on a server that the settings name.
    Given(String),
    /// `service` is what precedes the region in the host's name.
    Aws { bucket: String, service: String, is_virtual: bool },
    /// A directory bucket of S3 Express.
    Zonal { bucket: String, zone: String },
}

impl Endpoint {
    pub fn new(bucket: &str, region: &str, profiles: &Profiles) -> Result<Self> {
        let holds_bucket = is_on(variable("AWS_VIRTUAL_HOSTED_STYLE_REQUEST"));
        let is_virtual = profiles.get("s3.addressing_style").as_deref() == Some("virtual");
        let endpoint = match configured("s3", profiles)? {
            Some(url) if holds_bucket => Self::Given(url.as_str().trim_end_matches('/').to_owned()),
            Some(url) => {
                let server = url.as_str().trim_end_matches('/');
                // An IP address has no subdomains.
                Self::Given(if is_virtual && url.domain().is_some() {
                    server.replacen("://", &format!("://{bucket}."), 1)
                } else {
                    format!("{server}/{bucket}")
                })
            }
            None if is_on(variable("AWS_S3_EXPRESS")) => {
                let name = bucket.strip_suffix("--x-s3").or(bucket.strip_suffix("--xa-s3"));
                let unnamed = || Error::usage("the bucket's name holds no zone").with_remedy("unset AWS_S3_EXPRESS");
                let (_, zone) = name.and_then(|name| name.rsplit_once("--")).ok_or_else(unnamed)?;
                Self::Zonal { bucket: bucket.into(), zone: zone.into() }
            }
            None => {
                let fips = if is_on(profiles.setting("use_fips_endpoint")) { "-fips" } else { "" };
                let dual = profiles.get("s3.use_dualstack_endpoint").or(profiles.setting("use_dualstack_endpoint"));
                let service = format!("s3{fips}{}", if is_on(dual) { ".dualstack" } else { "" });
                // The hosts for FIPS take no bucket in the path.
                let is_virtual = is_virtual || holds_bucket || !fips.is_empty();
                Self::Aws { bucket: bucket.into(), service, is_virtual }
            }
        };
        Url::parse(&endpoint.address(region)).map_err(|_| {
            Error::usage("the bucket and the region make no address").with_remedy("check the URL and AWS_REGION")
        })?;
        Ok(endpoint)
    }

    /// Without a slash at its end.
    pub fn address(&self, region: &str) -> String {
        let domain = domain(region);
        match self {
            Self::Given(address) => address.clone(),
            Self::Aws { bucket, service, is_virtual: true } => format!("https://{bucket}.{service}.{domain}"),
            Self::Aws { bucket, service, is_virtual: false } => format!("https://{service}.{domain}/{bucket}"),
            Self::Zonal { bucket, zone } => format!("https://{bucket}.s3express-{zone}.{domain}"),
        }
    }

    /// Whether the bucket issues keys of its own.
    pub fn has_sessions(&self) -> bool {
        matches!(self, Self::Zonal { .. })
    }
}

pub(super) fn token_service(region: &str, profiles: &Profiles) -> Result<String> {
    Ok(configured("sts", profiles)?.map_or_else(|| format!("https://sts.{}", domain(region)), String::from))
}

fn domain(region: &str) -> String {
    format!("{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

/// The variables come before the profile, and within each the service's own endpoint before the general one.
fn configured(service: &str, profiles: &Profiles) -> Result<Option<Url>> {
    if is_on(profiles.setting("ignore_configured_endpoint_urls")) {
        return Ok(None);
    }
    let own = format!("AWS_ENDPOINT_URL_{}", service.to_uppercase());
    let given = match first_variable(&[own.as_str(), "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]) {
        None => profiles.of_services(&format!("{service}.endpoint_url"))?.or_else(|| profiles.get("endpoint_url")),
        given => given,
    };
    let Some(given) = given else { return Ok(None) };
    require_printable(&given)?;
    match Url::parse(&given) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && !given.contains(['@', '?', '#']) => Ok(Some(url)),
        _ => Err(Error::usage(format!("the {} endpoint is not usable", service.to_uppercase()))
            .with_remedy("write it as https://host:port, without a login")),
    }
}
