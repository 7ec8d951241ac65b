//! A KRaft cluster whose nodes can be killed and restarted.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::host::Host;
use super::{TIMEOUT, free_port};

/// Short sessions, so that faults are over quickly.
const SETTINGS: &str = "process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=1000
group.consumer.session.timeout.ms=4000
group.consumer.min.heartbeat.interval.ms=100
group.consumer.heartbeat.interval.ms=300
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
log.cleaner.dedupe.buffer.size=4194304
";

/// A listener beside the plain one, with its port for each node.
pub struct Listener {
    pub name: &'static str,
    pub protocol: &'static str,
    pub ports: Vec<u16>,
    pub advertised: Vec<u16>,
}

#[derive(Default)]
pub struct Extras {
    pub listeners: Vec<Listener>,
    pub settings: String,
    pub format_arguments: String,
}

pub struct Cluster {
    pub host: Host,
    ports: Vec<u16>,
}

impl Cluster {
    /// One broker, for all the tests that do it no harm.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        shared.upgrade().unwrap_or_else(|| {
            let cluster = Self::start(1, &Extras::default());
            *shared = Arc::downgrade(&cluster);
            cluster
        })
    }

    pub fn start(nodes: usize, extras: &Extras) -> Arc<Self> {
        let [ports, controllers] = [(); 2].map(|()| (0..nodes).map(|_| free_port()).collect::<Vec<_>>());
        let plain =
            Listener { name: "PLAINTEXT", protocol: "PLAINTEXT", ports: ports.clone(), advertised: ports.clone() };
        let controller = Listener {
            name: "CONTROLLER",
            protocol: "PLAINTEXT",
            ports: controllers.clone(),
            advertised: controllers.clone(),
        };
        let listeners: Vec<_> = [&plain, &controller].into_iter().chain(&extras.listeners).collect();
        let host = Host::start(&listeners.iter().flat_map(|listener| listener.ports.clone()).collect::<Vec<_>>());
        let each = |describe: &dyn Fn(&Listener) -> String| {
            listeners.iter().map(|listener| describe(listener)).collect::<Vec<_>>().join(",")
        };
        let voters: Vec<_> =
            controllers.iter().enumerate().map(|(node, port)| format!("{node}@127.0.0.1:{port}")).collect();
        let cluster = Self { host, ports };
        for node in 0..nodes {
            let settings = [
                format!("{SETTINGS}node.id={node}\nlog.dirs=data{node}\ncontroller.quorum.voters={}", voters.join(",")),
                format!(
                    "listeners={}",
                    each(&|each| format!("{}://{}:{}", each.name, cluster.host.interface(), each.ports[node]))
                ),
                format!(
                    "advertised.listeners={}",
                    each(&|each| format!("{}://127.0.0.1:{}", each.name, each.advertised[node]))
                ),
                format!("listener.security.protocol.map={}", each(&|each| format!("{}:{}", each.name, each.protocol))),
                format!("default.replication.factor={nodes}\noffsets.topic.replication.factor={nodes}"),
                format!("transaction.state.log.replication.factor={nodes}"),
                format!(
                    "min.insync.replicas={0}\ntransaction.state.log.min.isr={0}\n{1}",
                    nodes.min(2),
                    extras.settings
                ),
            ];
            cluster.host.run(&format!("cat >{node}.properties <<'END'\n{}\nEND", settings.join("\n")));
            cluster.tool(&format!(
                "kafka.tools.StorageTool format -t bG9ndHJpYWdlLXRlc3RzIQ -c {node}.properties {}",
                extras.format_arguments
            ));
            cluster.launch(node);
        }
        cluster.await_all();
        Arc::new(cluster)
    }

    pub fn brokers(&self) -> String {
        self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers()).set("reconnect.backoff.max.ms", "500");
        config
    }

    /// Runs one of Kafka's own Java tools.
    pub fn tool(&self, class_and_arguments: &str) -> String {
        self.host.run(&format!("java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC {class_and_arguments}"))
    }

    pub fn limit_produce_rate(&self, client_id: &str, bytes_per_second: u64) {
        let quota = format!(
            "--add-config producer_byte_rate={bytes_per_second} --entity-type clients --entity-name {client_id}"
        );
        self.tool(&format!(
            "org.apache.kafka.tools.ConfigCommand --bootstrap-server {} --alter {quota}",
            self.brokers()
        ));
    }

    pub fn launch(&self, node: usize) {
        let java = "java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC kafka.Kafka";
        self.host.run(&format!("{java} {node}.properties >>{node}.log 2>&1 </dev/null & echo $! >{node}.pid"));
    }

    pub fn signal(&self, node: usize, signal: &str) {
        self.host.run(&format!("kill -{signal} $(cat {node}.pid)"));
    }

    /// Returns once the node has gone. `TERM` lets it hand its partitions over first.
    pub fn stop(&self, node: usize, signal: &str) {
        self.signal(node, signal);
        self.host.run(&format!("while grep -qs . /proc/$(cat {node}.pid)/cmdline; do sleep 0.1; done"));
    }

    pub fn restart(&self, node: usize, signal: &str) {
        self.stop(node, signal);
        self.launch(node);
        self.await_all();
    }

    /// Waits until every node answers, and every partition has all its replicas in sync.
    pub fn await_all(&self) {
        let is_whole = |port: &u16| {
            let probe: BaseConsumer =
                ClientConfig::new().set("bootstrap.servers", format!("127.0.0.1:{port}")).create().unwrap();
            probe.fetch_metadata(None, Duration::from_millis(500)).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                metadata.brokers().len() == self.ports.len()
                    && partitions.all(|partition| partition.isr().len() == partition.replicas().len())
            })
        };
        let deadline = std::time::Instant::now() + TIMEOUT;
        while !self.ports.iter().all(is_whole) {
            assert!(std::time::Instant::now() < deadline, "Kafka did not start:\n{}", self.host.run("cat *.log"));
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}
