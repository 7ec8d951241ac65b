//! OAUTHBEARER tokens: by OIDC's client-credentials grant, from a file, or from a command.
//!
//! librdkafka can do the first itself, but only if libcurl is installed on the machine that builds it.

use std::collections::BTreeMap;
use std::io::read_to_string;
use std::process::{Command, Stdio};
use std::sync::{Arc, PoisonError, RwLock, Weak, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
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
const FILE: &str = "sasl.oauthbearer.token.file";
const COMMAND: &str = "sasl.oauthbearer.token.command";
/// These are not passed on to librdkafka.
pub const PROPERTIES: [&str; 9] = [METHOD, URL, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, CA_FILE, FILE, COMMAND];

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// Of a token that does not say. It is renewed after half of this.
const DEFAULT_LIFE_SECONDS: u64 = 300;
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
    /// `None` unless the properties name a source of tokens.
    pub fn start(properties: &BTreeMap<String, String>) -> anyhow::Result<Option<Arc<Self>>> {
        let is_oidc = properties.get(METHOD).is_some_and(|method| method.eq_ignore_ascii_case("oidc"));
        match [is_oidc, properties.contains_key(FILE), properties.contains_key(COMMAND)]
            .iter()
            .filter(|&&it| it)
            .count()
        {
            0 => return Ok(None),
            1 => {}
            _ => bail!("give only one of {METHOD}=oidc, {FILE} and {COMMAND}"),
        }
        let properties = properties.clone();
        let tokens = Arc::new(Self(RwLock::new(Arc::new(fetch(&properties)?))));
        let weak = Arc::downgrade(&tokens);
        thread::Builder::new().name("tokens".to_owned()).spawn(move || renew(&weak, &properties))?;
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
    let grant = match (properties.get(FILE), properties.get(COMMAND)) {
        (Some(path), _) => {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {FILE}, {path}"))?;
            Grant::of(&encoding_rs::UTF_8.decode(&bytes).0, FILE)?
        }
        (_, Some(command)) => Grant::of(&run(command)?, COMMAND)?,
        _ => ask_endpoint(properties)?,
    };
    let expires_ms = grant.expires_ms(Utc::now().timestamp_millis());
    ensure!(expires_ms > Utc::now().timestamp_millis(), "the OAUTHBEARER token has expired already");
    let extensions =
        properties.get(EXTENSIONS).into_iter().flat_map(|list| list.split(',')).flat_map(|pair| pair.splitn(2, '='));
    Ok(Token {
        value: grant.access_token,
        expires_ms,
        principal: properties.get(CLIENT_ID).map_or("logtriage", String::as_str).to_owned(),
        extensions: extensions.map(|part| part.trim().to_owned()).collect(),
    })
}

impl Grant {
    /// A bare token, or JSON as a token endpoint gives it. An error never shows the text.
    fn of(text: &str, source: &str) -> anyhow::Result<Self> {
        let bare = || Self { access_token: text.trim().to_owned(), expires_in: None };
        let grant = serde_json::from_str(text).unwrap_or_else(|_| bare());
        let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        ensure!(
            !grant.access_token.is_empty() && grant.access_token.bytes().all(is_token_byte),
            "{source} gave no token; it must give the token alone, or JSON with access_token"
        );
        Ok(grant)
    }

    /// A file may have been written long ago, so a JWT's own time counts too.
    fn expires_ms(&self, now_ms: i64) -> i64 {
        let claims = self.access_token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claimed = claims.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok()?["exp"].as_i64());
        // Some providers send the number as a string.
        let stated = self.expires_in.as_ref().and_then(|life| life.as_u64().or_else(|| life.as_str()?.parse().ok()));
        let after = |seconds: u64| now_ms + 1000 * seconds.min(u32::MAX.into()) as i64;
        let ends = [claimed.map(|seconds| seconds.saturating_mul(1000)), stated.map(after)];
        ends.into_iter().flatten().min().unwrap_or(after(DEFAULT_LIFE_SECONDS))
    }
}

/// Neither the command nor what it prints is ever shown, since both may hold secrets.
fn run(command: &str) -> anyhow::Result<String> {
    let mut child =
        (Command::new("sh").args(["-c", command]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()))
            .spawn()
            .with_context(|| format!("cannot start sh for {COMMAND}"))?;
    let (stdout, (sender, printed)) = (child.stdout.take(), mpsc::channel());
    thread::spawn(move || stdout.map(|stdout| sender.send(read_to_string(stdout))));
    let printed = printed.recv_timeout(COMMAND_TIMEOUT).inspect_err(|_| drop(child.kill()));
    let status = child.wait()?;
    let printed = printed.map_err(|_| anyhow!("{COMMAND} did not end within {COMMAND_TIMEOUT:?}"))?;
    ensure!(status.success(), "{COMMAND} failed with {status}; run it by hand to see why");
    Ok(printed?)
}

fn ask_endpoint(properties: &BTreeMap<String, String>) -> anyhow::Result<Grant> {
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
    serde_json::from_reader(answer).map_err(|_| anyhow!("the OIDC endpoint's answer has no access_token; check {URL}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_command(command: &str) -> Result<(String, i64), String> {
        let token = fetch(&[(COMMAND.to_owned(), command.to_owned())].into()).map_err(|error| error.to_string())?;
        Ok((token.value, (token.expires_ms - Utc::now().timestamp_millis() + 30_000) / 60_000))
    }

    #[test]
    fn a_token_lives_as_long_as_it_says() {
        let jwt = |seconds: i64| {
            format!(
                "e30.{}.",
                BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{}}}"#, Utc::now().timestamp() + seconds))
            )
        };
        assert_eq!(from_command(r"printf 'abc\r\n'"), Ok(("abc".to_owned(), 5)));
        assert_eq!(from_command(r#"echo '{"access_token":"abc","expires_in":"900"}'"#), Ok(("abc".to_owned(), 15)));
        assert_eq!(from_command(&format!("echo {}", jwt(3_600))).unwrap().1, 60);
        assert!(from_command(&format!("echo {}", jwt(-1))).unwrap_err().contains("has expired"));
    }

    #[test]
    fn a_failure_shows_no_secret() {
        for (command, reason) in [("echo hunter2; exit 3", "exit status: 3"), ("echo token: hunter2", "gave no token")]
        {
            let error = from_command(command).unwrap_err();
            assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
        }
    }
}
