//! Keeps the operator's secrets out of every message.

use std::sync::Arc;

#[derive(Clone)]
pub struct Secrets(Arc<[String]>);

impl Secrets {
    /// Hiding a text of three characters or fewer would only garble messages.
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().filter(|secret| secret.len() > 3).collect();
        // One may be part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets.into())
    }

    /// Also makes the text printable.
    pub fn hide_in(&self, text: &str) -> String {
        let hidden = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
        crate::terminal::printable(&hidden).into_owned()
    }
}
