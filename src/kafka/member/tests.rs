//! A member against librdkafka's mock cluster, in races that a real one seldom loses.

use std::thread::sleep;

use rdkafka::mocking::{MockCluster, MockCoordinator};
use rdkafka::producer::{BaseProducer, BaseRecord};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::*;

fn subscription() -> Subscription {
    Subscription {
        group: "g".to_owned(),
        instance: None,
        topics: vec!["raw".to_owned()],
        prefetch: Prefetch::of(1 << 20),
        starts: HashMap::new(),
        metadata_version: 1,
    }
}

fn await_interruption(member: &mut Member) {
    while member.poll(Instant::now()).unwrap().is_none() {
        sleep(Duration::from_millis(10));
    }
}

/// The event is put where librdkafka's would be: a real one takes a new partition in the middle of a rebalance.
#[test]
fn an_eager_assignment_that_comes_without_a_revoke_replaces_the_last() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("raw", 3, 1).unwrap();
    let mut member = Member::join(&Connection::new(&cluster.bootstrap_servers()), subscription()).unwrap();
    await_interruption(&mut member);
    assert_eq!(member.resume(Instant::now()).unwrap().unwrap().len(), 3);
    let first_grant = member.group_metadata().unwrap();

    let kept = Partition { topic: "raw".to_owned(), index: 1 };
    member.consumer().context().inbox().rebalances.push_back(Rebalance::Assign(vec![kept.clone()]));
    await_interruption(&mut member);
    assert!(Arc::ptr_eq(&member.group_metadata().unwrap(), &first_grant));
    let resumes = member.resume(Instant::now()).unwrap().unwrap();
    assert_eq!(Vec::from_iter(resumes.into_iter().map(|resume| resume.partition)), [kept]);
}

/// On a real cluster this takes a slow leader during a rebalance, which librdkafka's mock can be made to be.
#[test]
fn a_partition_that_had_to_wait_for_its_offset_skips_no_record() {
    let cluster = MockCluster::new(2).unwrap();
    cluster.create_topic("raw", 1, 1).unwrap();
    cluster.partition_leader("raw", 0, Some(2)).unwrap();
    cluster.coordinator(MockCoordinator::Group("g".to_owned()), 1).unwrap();
    let connection = Connection::new(&cluster.bootstrap_servers());
    let outsider: BaseConsumer<Context> = connection.client(&[], &[("group.id", "g")]).unwrap();
    let partition = Partition { topic: "raw".to_owned(), index: 0 };
    outsider.commit(&commit_list(&[(partition.clone(), Committed::default())]), CommitMode::Sync).unwrap();
    let mut member = Member::join(&connection, subscription()).unwrap();
    await_interruption(&mut member);
    member.consumer().fetch_watermarks("raw", 0, Duration::from_mins(1)).unwrap();

    // Whatever the leader is asked while the partition waits is answered only after it has been started.
    cluster.broker_round_trip_time(2, Duration::from_secs(1)).unwrap();
    cluster.request_errors(RDKafkaApiKey::OffsetFetch, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN]);
    assert!(member.resume(Instant::now()).unwrap().is_none());
    sleep(Duration::from_millis(100));
    let producer: BaseProducer =
        rdkafka::ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    let mut offsets = Vec::new();
    let partition_start = [Resume { partition, offset: 0, committed: None }];
    member.start_reading(&partition_start, None, Instant::now()).unwrap();
    cluster.broker_round_trip_time(2, Duration::ZERO).unwrap();
    for sent in 0..1_000 {
        if member.poll(Instant::now()).unwrap().is_some() {
            member.resume(Instant::now()).unwrap().unwrap();
        }
        producer.send(BaseRecord::<(), _>::to("raw").payload(&sent.to_string())).unwrap();
        producer.poll(Duration::ZERO);
        sleep(Duration::from_millis(20));
        let note = |record: &Fetched<'_>| {
            offsets.push(record.offset);
            ControlFlow::Continue(())
        };
        member.take(256, note).unwrap();
        if offsets.last() > Some(&150) {
            break;
        }
    }
    offsets.dedup();
    assert_eq!(offsets[..offsets.len().min(100)], Vec::from_iter(0..100));
}
