//! What `run` and `check --brokers` make of a cluster or a setting that is wrong.

use crate::support::cluster::{Cluster, Extras};
use crate::support::process::{Process, logtriage};
use crate::support::trial::{LANES, Trial};
use crate::support::{free_port, wait_until};

#[test]
fn missing_topics_are_named_and_can_be_created() {
    let trial = Trial::on(Cluster::shared());
    let message = trial.router(&[]).fails_with("--create-topics");
    assert!(message.contains(&trial.topic("raw")) && message.lines().count() == 1, "{message}");
    trial.router(&["--create-topics", "--replication", "3"]).fails_with("lower --replication");

    let _router = trial.router(&["--create-topics"]).ready();
    for suffix in LANES.into_iter().chain(["raw", "dead-letter"]) {
        assert_eq!(trial.ends(&trial.topic(suffix)).unwrap().len(), 6, "{suffix}");
    }
}

#[test]
fn created_lanes_have_as_many_partitions_as_the_input_unless_told_otherwise() {
    for (arguments, partitions) in [(&["--create-topics"][..], 4), (&["--create-topics", "--partitions", "2"], 2)] {
        let trial = Trial::on(Cluster::shared());
        trial.create(&trial.topic("raw"));
        let _router = trial.router(arguments).ready();
        assert_eq!(trial.ends(&trial.topic("low")).unwrap().len(), partitions);
        trial.send_ids(0..100);
        trial.assert_exactly_once();
    }
}

#[test]
fn each_wrong_setting_ends_in_a_message_with_its_remedy() {
    let trial = Trial::new();
    for (arguments, message) in [
        (["-X", "enable.auto.commit=true"], "`enable.auto.commit` cannot be set"),
        (["-X", "session.timeout.ms=500"], "set session.timeout.ms within"),
        (["-X", "transaction.timeout.ms=99999999"], "set transaction.timeout.ms below"),
        (["-X", "security.protocol=ssl"], "cannot reach Kafka"),
        (["--ingest-addr", "0.0.0.0:0"], "--ingest-without-token"),
    ] {
        trial.router(&arguments).fails_with(message);
    }
    let first = trial.router(&[]).ready();
    trial.start_on("run", first.port, &[]).fails_with("another port with --metrics-addr");
    Process::start(logtriage().arg("run"), 0).fails_with("pass --brokers or set KAFKA_BROKERS");

    let nowhere = format!("127.0.0.1:{}", free_port());
    let mut unreachable = logtriage();
    unreachable.args(["run", "--metrics-addr", "127.0.0.1:0"]).env("KAFKA_BROKERS", &nowhere);
    let message = Process::start(&mut unreachable, 0).fails_with(&format!("cannot reach Kafka at {nowhere}"));
    assert_eq!(message.lines().count(), 1, "{message}");
}

#[test]
fn check_reports_a_compacted_lane_and_a_limit_below_the_inputs() {
    let trial = Trial::new();
    assert_eq!(trial.command("check").arg("--strict").output().unwrap().status.code(), Some(0));
    let tried = |level| trial.read_as(level, "dead-letter").len();
    assert_eq!([tried("read_uncommitted"), tried("read_committed")], [1, 0], "its trial transaction");
    trial.configure("low", "cleanup.policy", "compact");
    trial.configure("high", "max.message.bytes", "5000");
    let output = trial.command("check").output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(report.contains(&format!("error: `{}` is compacted", trial.topic("low"))), "{report}");
    assert!(report.contains(&format!("warning: `{}` takes 5000 bytes", trial.topic("high"))), "{report}");
    assert_eq!(output.status.code(), Some(1));
    trial.router(&[]).fails_with("set cleanup.policy=delete");
}

#[test]
fn topics_are_created_to_outlive_a_broker_and_check_warns_of_those_that_would_not() {
    let stock =
        Extras { settings: "default.replication.factor=1\nmin.insync.replicas=1".to_owned(), ..Extras::default() };
    let trial = Trial::on(Cluster::start(3, &stock));
    trial.create(&trial.topic("high"));
    let router = trial.router(&["--create-topics"]).ready();
    assert_eq!(router.stderr().matches("partitions and replication 3").count(), 5);
    assert_eq!(trial.setting("critical", "min.insync.replicas").as_deref(), Some("2"));

    trial.configure("low", "min.insync.replicas", "1");
    trial.configure("raw", "cleanup.policy", "compact");
    let expected =
        [("high", "has replication 1 on 3"), ("low", "takes records that only one"), ("raw", "is compacted")];
    wait_until("check warns of each", || {
        let report = String::from_utf8(trial.command("check").output().unwrap().stderr).unwrap();
        expected
            .iter()
            .all(|(suffix, warning)| report.contains(&format!("warning: `{}` {warning}", trial.topic(suffix))))
    });
}

#[test]
fn a_lone_broker_that_cannot_make_its_transaction_log_ends_in_the_remedy() {
    let stock = Extras { settings: "transaction.state.log.replication.factor=3".to_owned(), ..Extras::default() };
    Trial::on(Cluster::start(1, &stock))
        .with_topics()
        .router(&[])
        .fails_with("set transaction.state.log.replication.factor");
}
