//! librdkafka's broker in memory, for the demo. It shows aborted records and stores no transactional offsets.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::connection::Connection;
use super::topic::{TopicConfig, TopicInfo};

pub struct InMemoryBroker(MockCluster<'static, DefaultProducerContext>);

impl InMemoryBroker {
    pub fn start() -> anyhow::Result<Self> {
        Ok(Self(MockCluster::new(1)?))
    }

    pub fn connection(&self) -> anyhow::Result<Connection> {
        let mut connection = Connection::new(&self.0.bootstrap_servers());
        // Unlike a real broker, this one lets a fetch wait out its time even when records have arrived, and
        // writes transaction markers without a checksum.
        connection.add_properties("the demo", "fetch.wait.max.ms=5\ncheck.crcs=false")?;
        Ok(connection)
    }

    pub fn create(&self, name: &str, partitions: i32) -> anyhow::Result<TopicInfo> {
        self.0.create_topic(name, partitions, 1)?;
        Ok(TopicInfo { name: name.to_owned(), partitions, replication: 1, config: Ok(TopicConfig::default()) })
    }
}
