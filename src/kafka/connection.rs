//! How to reach the cluster: the brokers, and the librdkafka properties that the operator gave.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::context::{Context, KafkaClient};
use super::ffi::is_pinned_version;
use super::secrets::{is_secret, secrets_among};
use super::tokens::{self, Tokens};

/// Properties that the guarantee rests on: the name, the values that change nothing, and the reason.
const OWNED: [(&str, &[&str], &str); 16] = [
    ("group.id", &[], "the group is `input.group` in the topology"),
    ("group.instance.id", &[], "it comes from --instance"),
    ("transactional.id", &[], "it is <group>-<instance>; see --instance"),
    ("isolation.level", &["read_committed"], "aborted records would be routed"),
    ("enable.auto.commit", &["false"], "offsets would be committed apart from their records"),
    ("auto.commit.enable", &["false"], "offsets would be committed apart from their records"),
    ("enable.auto.offset.store", &["false"], "offsets would be committed apart from their records"),
    ("auto.offset.reset", &["error"], "it would hide lost records; set `input.start` in the topology"),
    ("enable.idempotence", &["true"], "a retry could double a record"),
    ("acks", &["all", "-1"], "a committed record could be lost with its broker"),
    ("request.required.acks", &["all", "-1"], "a committed record could be lost with its broker"),
    ("allow.auto.create.topics", &["false"], "a misspelt topic would go unnoticed; see --create-topics"),
    ("delivery.report.only.error", &[], "logtriage relies on its own delivery reports"),
    ("enable.partition.eof", &[], "logtriage relies on its own end-of-partition events"),
    ("message.max.bytes", &[], "size limits are read from the topics"),
    ("test.mock.num.brokers", &[], "that broker is in memory and keeps no guarantee; see `logtriage demo`"),
];

const COMMON_DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "logtriage"),
    ("enable.metrics.push", "false"),
    ("allow.auto.create.topics", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // A broker that is back is found this soon.
    ("reconnect.backoff.max.ms", "200"),
];

/// It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Connection {
    brokers: String,
    properties: BTreeMap<String, String>,
    tokens: Option<Arc<Tokens>>,
}

impl Connection {
    pub fn new(brokers: &str) -> Self {
        Self { brokers: brokers.to_owned(), properties: BTreeMap::new(), tokens: None }
    }

    /// Gets the first OAUTHBEARER token, if the properties ask for that. Call it after the last of them is added.
    pub fn logged_in(self) -> anyhow::Result<Self> {
        Ok(Self { tokens: Tokens::start(&self.properties)?, ..self })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub(super) fn number(&self, name: &str) -> Option<usize> {
        self.get(name)?.parse().ok()
    }

    /// Adds `name=value` lines. An error names the line and never shows a value.
    pub fn add_properties(&mut self, origin: &str, text: &str) -> anyhow::Result<()> {
        let mut lines = text.lines().map(str::trim).zip(1..);
        while let Some((line, number)) = lines.next() {
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            let is_name = |name: &str| name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
            let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) else {
                bail!("{origin}, line {number}: expected name=value");
            };
            let mut value = value.trim().to_owned();
            while value.matches("-----BEGIN").count() > value.matches("-----END").count()
                || (value.starts_with("-----BEGIN")
                    && lines.clone().next().is_some_and(|(next, _)| next.starts_with("-----BEGIN")))
            {
                let (more, _) =
                    lines.next().ok_or_else(|| anyhow!("{origin}, line {number}: the PEM text has no end"))?;
                value = format!("{value}\n{more}");
            }
            self.add(&name.trim().to_lowercase(), value)
                .map_err(|cause| anyhow!("{origin}, line {number}: {cause}"))?;
        }
        Ok(())
    }

    fn add(&mut self, name: &str, value: String) -> Result<(), String> {
        let bare_name = name.trim_prefix("topic.");
        match OWNED.iter().find(|(owned, ..)| *owned == bare_name) {
            Some((_, harmless, _)) if harmless.contains(&value.to_lowercase().as_str()) => return Ok(()),
            Some((_, _, reason)) => return Err(format!("`{name}` cannot be set: {reason}")),
            // A kcat file often names the brokers too; --brokers wins.
            None if matches!(name, "bootstrap.servers" | "metadata.broker.list") => return Ok(()),
            None => {}
        }
        if !tokens::PROPERTIES.contains(&name) {
            ClientConfig::new().set(name, &value).create_native_config().map_err(|error| match error {
                KafkaError::ClientConfig(_, reason, ..) if !(is_secret(name) && reason.contains(&value)) => {
                    format!("{reason}; librdkafka's CONFIGURATION.md lists the properties")
                }
                _ => format!("`{name}` is not a librdkafka property, or cannot take that value"),
            })?;
        }
        self.properties.insert(name.to_owned(), value);
        Ok(())
    }

    /// Makes a client. The operator's properties win over `defaults`, and `fixed` wins over both.
    pub(super) fn client<T: KafkaClient>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> anyhow::Result<T> {
        ensure!(is_pinned_version(), "logtriage was built with a librdkafka other than the one that it bundles");
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        // The vendored OpenSSL does not know where this system keeps its certificates.
        if !self.properties.keys().any(|name| name.starts_with("ssl.ca.") || name == "ssl_ca") {
            config.set("ssl.ca.location", "probe");
        }
        let given = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let given = given.filter(|(name, _)| !tokens::PROPERTIES.contains(name));
        let defaults = COMMON_DEFAULTS.iter().chain(defaults).copied();
        for (name, value) in defaults.chain(given).chain(fixed.iter().copied()) {
            config.set(main_name(name), value);
        }
        config.set_log_level(if config.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Info
        });
        let secrets = secrets_among(&self.properties);
        let context = Context::new(secrets.clone(), self.tokens.clone(), self.get("debug").is_some());
        let client: T = config.create_with_context(context).map_err(|error| {
            let reason = match error {
                KafkaError::ClientConfig(_, reason, ..) | KafkaError::ClientCreation(reason) => reason,
                other => other.to_string(),
            };
            anyhow!("the Kafka settings do not work: {}; check -F and -X", secrets.hide_in(&reason))
        })?;
        client.renew_token();
        Ok(client)
    }
}

/// One name for a property that has two, so that the operator's value replaces the default.
fn main_name(name: &str) -> &str {
    match name {
        "queue.buffering.max.ms" => "linger.ms",
        "compression.codec" => "compression.type",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        "delivery.timeout.ms" => "message.timeout.ms",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Connection, String> {
        let mut connection = Connection::new("localhost:1");
        connection.add_properties("kafka.conf", text).map(|()| connection).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let pem = "-----BEGIN KEY-----\nabc=\n-----END KEY-----";
        let text =
            format!("# team\r\n\r\n SASL.Password = a=b#c \r\nacks=all\nbootstrap.servers=x\nssl.key.pem={pem}\n");
        let connection = parsed(&text).unwrap();
        let expected = [("sasl.password", "a=b#c"), ("ssl.key.pem", pem)];
        assert_eq!(connection.properties, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        assert_eq!(secrets_among(&connection.properties).hide_in("sent a=b#c\n"), r"sent [hidden]\n");
    }

    #[test]
    fn a_refusal_names_the_line_and_no_secret() {
        for (line, reason) in [
            ("acks=1", "`acks` cannot be set"),
            ("topic.auto.offset.reset=latest", "`topic.auto.offset.reset` cannot be set"),
            ("sasl.pasword=hunter2", "No such configuration property: \"sasl.pasword\""),
            ("sasl.password hunter2==", "expected name=value"),
            ("sasl.jaas.config=Login password=\"hunter2\"", "JAAS"),
            ("batch.size=big", "batch.size"),
        ] {
            let error = parsed(&format!("\n{line}")).err().unwrap();
            assert!(error.starts_with("kafka.conf, line 2: ") && error.contains(reason), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
