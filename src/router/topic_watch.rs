//! Looks at the router's topics every few seconds, so that one that cannot be written is known without trying it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{error, info};

use super::outputs::{TopicHealth, TopicView};
use super::preflight::Topics;
use crate::kafka::{Cluster, Layout, TopicState};
use crate::service::{Part, Status};

const PERIOD: Duration = Duration::from_secs(2);
/// While something is wrong, routing waits for the news that it is over.
const TROUBLED_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Watched {
    is_output: bool,
    health: TopicHealth,
    /// `min.insync.replicas`, and when it was read. That is only of interest while a replica is out of sync.
    min_in_sync: Option<(usize, Instant)>,
}

pub struct TopicWatch {
    cluster: Cluster,
    topics: Mutex<BTreeMap<String, Watched>>,
    status: Arc<Status>,
}

impl TopicWatch {
    /// Its thread ends when it is dropped.
    pub fn start(cluster: Cluster, topics: &Topics, status: Arc<Status>) -> anyhow::Result<Arc<Self>> {
        let all = topics.inputs.iter().map(|topic| (topic, false)).chain(topics.outputs().map(|topic| (topic, true)));
        let watched = all.map(|(topic, is_output)| {
            let health = TopicHealth::Sound { partitions: topic.partitions };
            (topic.name.clone(), Watched { is_output, health, min_in_sync: None })
        });
        let watch = Arc::new(Self { cluster: cluster.without_admin(), topics: Mutex::new(watched.collect()), status });
        // A transaction that touches a topic which is short of replicas can be neither committed nor aborted.
        let is_sound = watch.look();
        let weak = Arc::downgrade(&watch);
        thread::Builder::new().name("topics".to_owned()).spawn(move || Self::keep_looking(&weak, is_sound))?;
        Ok(watch)
    }

    fn keep_looking(watch: &Weak<Self>, mut is_sound: bool) -> Option<()> {
        loop {
            thread::sleep(if is_sound { PERIOD } else { TROUBLED_PERIOD });
            is_sound = watch.upgrade()?.look();
        }
    }

    /// Tells whether all is well. While Kafka is away, the last answers stand.
    fn look(&self) -> bool {
        let mut troubles = Vec::new();
        let known = self.latest().clone();
        for (topic, mut watched) in known {
            let health = match self.cluster.layout(&topic) {
                Ok(TopicState::Present(layout)) => self.health_of(&topic, layout, &mut watched),
                Ok(TopicState::Missing) => TopicHealth::Missing,
                Ok(TopicState::Denied) => watched.health,
                Err(_) => return false,
            };
            let trouble = health.trouble().map(|trouble| format!("the topic `{topic}` {trouble}"));
            match &trouble {
                _ if health.trouble() == watched.health.trouble() => {}
                Some(trouble) => error!("{trouble}; what needs it waits until it is back"),
                None => info!("the topic `{topic}` is back"),
            }
            troubles.extend(trouble);
            self.latest().insert(topic, Watched { health, ..watched });
        }
        self.status.report(Part::Topics, troubles.first().cloned());
        troubles.is_empty()
    }

    fn health_of(&self, topic: &str, layout: Layout, watched: &mut Watched) -> TopicHealth {
        let Layout { partitions, replication, in_sync } = layout;
        if !watched.is_output || in_sync >= replication {
            return TopicHealth::Sound { partitions };
        }
        if in_sync > 0 && watched.min_in_sync.is_none_or(|(_, read_at)| read_at.elapsed() >= PERIOD) {
            let config = self.cluster.config(topic).ok().and_then(Result::ok);
            watched.min_in_sync =
                config.map(|config| (config.min_insync_replicas, Instant::now())).or(watched.min_in_sync);
        }
        let needed = watched.min_in_sync.map_or(1, |(needed, _)| needed);
        if in_sync < needed { TopicHealth::ShortOfReplicas { partitions } } else { TopicHealth::Sound { partitions } }
    }

    fn latest(&self) -> MutexGuard<'_, BTreeMap<String, Watched>> {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// True only if the cluster says so again.
    pub fn is_short_of_replicas(&self, topic: &str) -> bool {
        matches!(self.health(topic), TopicHealth::ShortOfReplicas { .. })
            && matches!(self.cluster.layout(topic), Ok(TopicState::Present(it)) if it.in_sync < it.replication)
    }

    /// Asks the cluster, and is true only if it says so.
    pub fn is_missing(&self, topic: &str) -> bool {
        matches!(self.cluster.layout(topic), Ok(TopicState::Missing))
    }
}

impl TopicView for TopicWatch {
    fn health(&self, topic: &str) -> TopicHealth {
        self.latest().get(topic).map_or(TopicHealth::Missing, |watched| watched.health)
    }
}
