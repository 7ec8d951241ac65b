//! Asks where the lanes end. A consumer whose queue is full does not fetch, and so does not learn that by itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use crate::kafka::{Cluster, Partition};

const PERIOD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Ends(Mutex<HashMap<Partition, i64>>);

impl Ends {
    /// Its thread ends when it is dropped.
    pub fn watch(cluster: Cluster, topics: Vec<String>) -> anyhow::Result<Arc<Self>> {
        let ends = Arc::default();
        let (cluster, weak) = (cluster.without_admin(), Arc::downgrade(&ends));
        thread::Builder::new().name("ends".to_owned()).spawn(move || Self::keep_asking(&weak, &cluster, &topics))?;
        Ok(ends)
    }

    /// While Kafka is away, the last answers stand.
    fn keep_asking(ends: &Weak<Self>, cluster: &Cluster, topics: &[String]) -> Option<()> {
        loop {
            thread::sleep(PERIOD);
            let found: Vec<_> = topics.iter().flat_map(|topic| cluster.ends_of(topic).unwrap_or_default()).collect();
            ends.upgrade()?.0.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
        }
    }

    pub fn of(&self, partition: &Partition) -> Option<i64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(partition).copied()
    }
}
