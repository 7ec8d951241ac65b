//! Makes an endpoint from what the operator gave, and finds the secrets in that.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Identity, Url};

use super::{Endpoint, Format};
use crate::kafka::Publisher;
use crate::secrets::Secrets;

/// Shorter parts of a path, such as `api` or `logs`, are taken to be words.
const MIN_PATH_SECRET_BYTES: usize = 6;

pub struct EndpointSettings<'a> {
    pub url: &'a str,
    /// Lines of `Name: value`.
    pub headers: &'a [String],
    pub format: Format,
    pub gzip: bool,
    pub timeout: Duration,
    pub ca_file: Option<&'a Path>,
    /// The certificate and its key.
    pub client_files: Option<(&'a Path, &'a Path)>,
}

impl EndpointSettings<'_> {
    pub fn open(self, dead_letters: impl FnOnce() -> anyhow::Result<Publisher>) -> anyhow::Result<Endpoint> {
        let url = Url::parse(self.url).map_err(|cause| anyhow!("--to is not a URL: {cause}"))?;
        ensure!(matches!(url.scheme(), "http" | "https"), "--to must start with http:// or https://");
        ensure!(
            !matches!(self.format, Format::Bulk)
                || url.path().strip_suffix("/_bulk").is_some_and(|index| index.len() > 1),
            "with --format bulk, --to must end in /INDEX/_bulk"
        );
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(self.format.content_type()))]);
        headers.extend(self.gzip.then_some((CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        let mut secrets = self.secrets_in(&url);
        let lines = self.headers.iter().flat_map(|lines| lines.lines()).filter(|line| !line.trim().is_empty());
        for (line, number) in lines.zip(1..) {
            let (name, value) =
                parse_header(line).with_context(|| format!("--header number {number} is not `Name: value`"))?;
            secrets
                .extend(line.split_once(':').and_then(|(_, value)| value.split_whitespace().last()).map(str::to_owned));
            headers.insert(name, value);
        }

        let mut client = reqwest::Client::builder()
            .user_agent(concat!("logtriage/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .timeout(self.timeout)
            // A redirect would turn the POST into a GET whose success delivers nothing.
            .redirect(reqwest::redirect::Policy::none());
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        if let Some(path) = self.ca_file {
            let authorities = Certificate::from_pem_bundle(&read(path)?).ok().filter(|found| !found.is_empty());
            client = client
                .tls_certs_merge(authorities.with_context(|| format!("{} holds no PEM certificate", path.display()))?);
        }
        if let Some((certificate, key)) = self.client_files {
            let identity = Identity::from_pkcs8_pem(&read(certificate)?, &read(key)?);
            client =
                client.identity(identity.context("--client-cert and --client-key must be PEM, the key in PKCS #8")?);
        }
        let (Self { format, gzip, .. }, secrets) = (self, Secrets::new(secrets));
        Ok(Endpoint { client: client.build()?, url, format, gzip, secrets, dead_letters: dead_letters()? })
    }

    /// A destination may repeat any of a request in its answer.
    fn secrets_in(&self, url: &Url) -> Vec<String> {
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        // The path of a `_bulk` request is the index, which its errors should name.
        let path = if let Format::Bulk = self.format { "" } else { url.path() };
        let segments = path.split('/').filter(|segment| segment.len() >= MIN_PATH_SECRET_BYTES);
        let values =
            url.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').map_or(pair, |it| it.1));
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        let parts = segments.chain(values).chain([if password.is_empty() { user } else { password }]);
        let mut secrets: Vec<_> = parts.flat_map(|part| [part.to_owned(), decoded(part)]).collect();
        secrets.push(BASE64_STANDARD_NO_PAD.encode(format!("{}:{}", decoded(user), decoded(password))));
        if let Format::Template(template) = &self.format {
            secrets.extend_from_slice(template.secrets());
        }
        secrets
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value = HeaderValue::from_str(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}
