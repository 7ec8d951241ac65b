//! Once its buffers have grown, the classifier allocates nothing for a record.

use chrono::DateTime;
use logtriage::{Classifier, Record, Topology};

#[test]
fn steady_state_allocates_nothing() {
    let records = [
        r#"{"timestamp":"2026-03-14T09:26:53.589Z","severity":"warning","customer_tier":"Premium","event_type":"auth.é","http":{"status":503}}"#,
        r#"{"log":"{\"level\":60,\"time\":1773480413589,\"path\":\"/healthz\"}\n","kubernetes":{"namespace_name":"prod","labels":{"app":"shop"}}}"#,
        r#"{"priority":1,"priority":2,"logtriage":{},"category":["a","b"],"message":"2026-03-14 09:26:53 ERROR no"}"#,
        r#"{"cut":"short","level":"fatal","mess"#,
        r#"{"severity_number":9,"body":"done","attributes":{"customer_tier":"free"},"resource":{"service.name":"shop"}}"#,
        "F0314 09:26:53.589793       1 boot.go:7] no lease",
    ];
    for name in ["default", "severity", "multi-criteria", "smart-buffer", "kubernetes"] {
        let path = format!("{}/topology/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let (mut classifier, mut out) = (Classifier::new(Topology::load(path.as_ref()).unwrap()), Vec::new());
        let mut classify_all = || {
            for record in records {
                out.clear();
                classifier.classify(&Record::new(record.as_bytes()), DateTime::UNIX_EPOCH).unwrap().write(&mut out);
            }
        };
        // A ruling is stored the second time that its record comes.
        (0..2).for_each(|_| classify_all());
        assert_eq!(allocation_counter::measure(|| (0..100).for_each(|_| classify_all())).count_total, 0, "{name}");
    }
}
