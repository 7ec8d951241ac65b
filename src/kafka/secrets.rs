//! Finds the secrets among the operator's properties.

use std::collections::BTreeMap;

use crate::secrets::Secrets;

/// A property whose name holds one of these is never shown.
const SECRET_WORDS: [&str; 6] = ["password", "secret", "key.pem", "passphrase", "oauthbearer.config", "jaas"];

pub fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

pub fn secrets_among(properties: &BTreeMap<String, String>) -> Secrets {
    let secret = properties.iter().filter(|(name, _)| is_secret(name));
    Secrets::new(secret.flat_map(|(_, value)| value.lines()).map(str::to_owned))
}
