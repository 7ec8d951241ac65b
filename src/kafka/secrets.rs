//! Keeps the secrets among the operator's properties out of every message.

use std::collections::BTreeMap;
use std::sync::Arc;

/// A property whose name holds one of these is never shown.
const SECRET_WORDS: [&str; 6] = ["password", "secret", "key.pem", "passphrase", "oauthbearer.config", "jaas"];

pub fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

#[derive(Clone)]
pub struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn among(properties: &BTreeMap<String, String>) -> Self {
        let secret = properties.iter().filter(|(name, _)| is_secret(name));
        Self(secret.flat_map(|(_, value)| value.lines()).filter(|line| line.len() > 3).map(str::to_owned).collect())
    }

    pub fn hide_in(&self, text: &str) -> String {
        let hidden = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
        crate::terminal::printable(&hidden).into_owned()
    }
}
