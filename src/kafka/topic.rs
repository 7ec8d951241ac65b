//! What is known of a topic.

/// Kafka's own default, assumed where a topic's limit cannot be read.
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;

#[derive(Clone, Debug)]
pub struct TopicInfo {
    pub name: String,
    pub partitions: i32,
    /// Of the partition that has the fewest replicas.
    pub replication: usize,
    /// The error says why it cannot be read, and what to do about that.
    pub config: Result<TopicConfig, String>,
}

#[derive(Clone, Copy, Debug)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub min_insync_replicas: usize,
    pub compacted: bool,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self { max_message_bytes: DEFAULT_MAX_MESSAGE_BYTES, min_insync_replicas: 1, compacted: false }
    }
}

impl TopicInfo {
    pub fn max_message_bytes(&self) -> Option<usize> {
        self.config.as_ref().ok().map(|config| config.max_message_bytes)
    }
}

#[derive(Clone, Debug)]
pub enum TopicState<T = TopicInfo> {
    Present(T),
    Missing,
    /// The principal may not even describe it, so it may or may not exist.
    Denied,
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    /// `None` takes the broker's default, as for the rest.
    pub replication: Option<i32>,
    pub min_insync_replicas: Option<usize>,
    pub max_message_bytes: Option<usize>,
}

/// What a record's key, value and headers may take under a topic's limit, after framing and the worst compression.
pub fn usable_bytes(max_message_bytes: Option<usize>) -> usize {
    let limit = max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
    limit.saturating_sub(128 + limit / 1024)
}
