//! OAUTHBEARER tokens by OIDC's client-credentials grant, under librdkafka's own property names.
//!
//! librdkafka can do this itself, but only if libcurl is installed on the machine that builds it.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use chrono::Utc;
use serde::Deserialize;
use tracing::warn;

const METHOD: &str = "sasl.oauthbearer.method";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const CA_FILE: &str = "https.ca.location";
/// These are not passed on to librdkafka.
pub const PROPERTIES: [&str; 7] = [METHOD, URL, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, CA_FILE];

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    expires_in: Option<serde_json::Value>,
}

pub struct Token {
    pub value: String,
    pub expires_ms: i64,
    pub principal: String,
    /// Names and values in turn.
    pub extensions: Vec<String>,
}

/// The current token. A thread renews it halfway through its life, for as long as this exists.
pub struct Tokens(RwLock<Arc<Token>>);

impl Tokens {
    /// `None` unless the properties ask for OIDC.
    pub fn start(properties: &BTreeMap<String, String>) -> anyhow::Result<Option<Arc<Self>>> {
        if !properties.get(METHOD).is_some_and(|method| method.eq_ignore_ascii_case("oidc")) {
            return Ok(None);
        }
        let properties = properties.clone();
        let tokens = Arc::new(Self(RwLock::new(Arc::new(fetch(&properties)?))));
        let weak = Arc::downgrade(&tokens);
        thread::Builder::new().name("oidc".to_owned()).spawn(move || renew(&weak, &properties))?;
        Ok(Some(tokens))
    }

    pub fn current(&self) -> Arc<Token> {
        Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }
}

fn renew(tokens: &Weak<Tokens>, properties: &BTreeMap<String, String>) -> Option<()> {
    loop {
        let life_left_ms = tokens.upgrade()?.current().expires_ms - Utc::now().timestamp_millis();
        thread::sleep(Duration::from_millis(life_left_ms.max(0) as u64 / 2).max(RETRY_PERIOD));
        match fetch(properties) {
            Ok(token) => *tokens.upgrade()?.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(token),
            Err(error) => warn!("{error:#}"),
        }
    }
}

fn fetch(properties: &BTreeMap<String, String>) -> anyhow::Result<Token> {
    let required = |name: &str| properties.get(name).with_context(|| format!("{METHOD}=oidc needs {name} too"));
    let mut client = reqwest::blocking::Client::builder().timeout(REQUEST_TIMEOUT);
    if let Some(path) = properties.get(CA_FILE).filter(|path| *path != "probe") {
        let bundle = std::fs::read(path).with_context(|| format!("cannot read {CA_FILE}, {path}"))?;
        client = client.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&bundle)?);
    }
    let form: Vec<_> = [("grant_type", "client_credentials")]
        .into_iter()
        .chain(properties.get(SCOPE).map(|scope| ("scope", scope.as_str())))
        .collect();
    let request = client
        .build()?
        .post(required(URL)?)
        .basic_auth(required(CLIENT_ID)?, Some(required(CLIENT_SECRET)?))
        .form(&form);
    let answer = request
        .send()
        .map_err(|error| anyhow!("cannot get an OIDC token: {:#}; check {URL}", anyhow!(error.without_url())))?;
    ensure!(
        answer.status().is_success(),
        "the OIDC endpoint answered {}; check {CLIENT_ID}, its secret and {SCOPE}",
        answer.status()
    );
    let grant: Grant = serde_json::from_reader(answer)
        .map_err(|_| anyhow!("the OIDC endpoint's answer has no access_token; check {URL}"))?;
    // Some providers send the number as a string, and the member is optional.
    let life_seconds =
        grant.expires_in.and_then(|life| life.as_u64().or_else(|| life.as_str()?.parse().ok())).unwrap_or(300);
    let extensions =
        properties.get(EXTENSIONS).into_iter().flat_map(|list| list.split(',')).flat_map(|pair| pair.splitn(2, '='));
    Ok(Token {
        value: grant.access_token,
        expires_ms: Utc::now().timestamp_millis() + 1000 * life_seconds.min(u32::MAX.into()) as i64,
        principal: required(CLIENT_ID)?.clone(),
        extensions: extensions.map(|part| part.trim().to_owned()).collect(),
    })
}
