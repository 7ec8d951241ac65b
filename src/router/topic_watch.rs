//! Looks at the router's topics every few seconds, so that one that is deleted is named even while no record needs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use tracing::{error, info};

use crate::kafka::{Cluster, TopicInfo, TopicState};
use crate::service::{Part, Status};

const PERIOD: Duration = Duration::from_secs(2);

pub struct TopicWatch {
    cluster: Cluster,
    /// `None` for a topic that does not exist.
    partitions: Mutex<BTreeMap<String, Option<i32>>>,
    status: Arc<Status>,
}

impl TopicWatch {
    /// Its thread ends when it is dropped.
    pub fn start<'a>(
        cluster: Cluster,
        topics: impl Iterator<Item = &'a TopicInfo>,
        status: Arc<Status>,
    ) -> anyhow::Result<Arc<Self>> {
        let partitions = Mutex::new(topics.map(|topic| (topic.name.clone(), Some(topic.partitions))).collect());
        let watch = Arc::new(Self { cluster: cluster.without_admin(), partitions, status });
        let weak = Arc::downgrade(&watch);
        thread::Builder::new().name("topics".to_owned()).spawn(move || Self::keep_looking(&weak))?;
        Ok(watch)
    }

    fn keep_looking(watch: &Weak<Self>) -> Option<()> {
        loop {
            thread::sleep(PERIOD);
            // While Kafka is away, the last answers stand.
            let _ = watch.upgrade()?.look();
        }
    }

    fn look(&self) -> anyhow::Result<()> {
        let known = self.latest().clone();
        for (topic, before) in known {
            let partitions = match self.cluster.layout(&topic)? {
                TopicState::Present(layout) => Some(layout.partitions),
                TopicState::Missing => None,
                TopicState::Denied => before,
            };
            match (before, partitions) {
                (Some(_), None) => error!("the topic `{topic}` has been deleted; routing goes on once it is back"),
                (None, Some(_)) => info!("the topic `{topic}` is back"),
                _ => {}
            }
            self.latest().insert(topic, partitions);
        }
        let missing = self.latest().iter().find(|(_, partitions)| partitions.is_none()).map(|(topic, _)| topic.clone());
        self.status.report(Part::Topics, missing.map(|topic| format!("the topic `{topic}` does not exist")));
        Ok(())
    }

    fn latest(&self) -> MutexGuard<'_, BTreeMap<String, Option<i32>>> {
        self.partitions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn partitions(&self, topic: &str) -> Option<i32> {
        *self.latest().get(topic)?
    }

    /// Asks the cluster, and is true only if it says so.
    pub fn is_missing(&self, topic: &str) -> bool {
        matches!(self.cluster.layout(topic), Ok(TopicState::Missing))
    }
}
