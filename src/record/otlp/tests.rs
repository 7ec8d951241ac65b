//! Holds the hand-written reading of OTLP to the types that OpenTelemetry generates.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, EntityRef, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, LogsData, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::value::RawValue;

use super::*;

fn records(request: &[u8]) -> Result<Vec<String>, String> {
    let mut records = Vec::new();
    let mut keep = |record: &[u8]| {
        records.push(String::from_utf8(record.to_vec()).unwrap());
        true
    };
    flatten(request, &mut Flattened::default(), &mut keep).map_err(|error| error.to_string())?;
    Ok(records)
}

fn records_of_json(json: &str) -> Result<Vec<String>, String> {
    let mut request = Vec::new();
    from_json(json.as_bytes(), &mut request).map_err(|error| error.to_string())?;
    Ok(records(&request).unwrap())
}

fn envelope(record: &str) -> String {
    format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{{}},{record}]}}]}}]}}"#)
}

fn text() -> BoxedStrategy<String> {
    prop_oneof![3 => "(?s).{0,6}", 1 => r"\${0,2}(bytes|double)"].boxed()
}

fn map(value: impl Strategy<Value = AnyValue>) -> impl Strategy<Value = Vec<KeyValue>> {
    btree_map(text(), value, 0..3).prop_map(|map| map.into_iter().map(|(key, value)| pair(key, value)).collect())
}

fn pair(key: String, value: AnyValue) -> KeyValue {
    KeyValue { key, value: Some(value), ..KeyValue::default() }
}

fn any_value(doubles: BoxedStrategy<f64>) -> BoxedStrategy<AnyValue> {
    let scalar = prop_oneof![
        text().prop_map(Any::StringValue),
        any::<bool>().prop_map(Any::BoolValue),
        any::<i64>().prop_map(Any::IntValue),
        doubles.prop_map(Any::DoubleValue),
        vec(any::<u8>(), 0..5).prop_map(Any::BytesValue),
    ];
    let nested = |inner: BoxedStrategy<AnyValue>| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|values| Any::ArrayValue(ArrayValue { values })),
            map(inner).prop_map(|values| Any::KvlistValue(KeyValueList { values })),
        ]
        .prop_map(|value| AnyValue { value: Some(value) })
    };
    prop::option::weighted(0.9, scalar).prop_map(|value| AnyValue { value }).prop_recursive(3, 8, 3, nested).boxed()
}

/// Each part is absent as often as not.
fn maybe<T: Default + Clone + std::fmt::Debug>(present: impl Strategy<Value = T>) -> impl Strategy<Value = T> {
    prop_oneof![Just(T::default()), present]
}

fn request(doubles: BoxedStrategy<f64>) -> impl Strategy<Value = LogsData> {
    let value = any_value(doubles);
    let (attributes, count) = (|| map(value.clone()), || maybe(any::<u32>()));
    let ids = (maybe(vec(any::<u8>(), 16)), maybe(vec(any::<u8>(), 8)));
    let times = (maybe(any::<u64>()), maybe(any::<u64>()));
    let record = (times, 0..25, (text(), text()), value.clone(), attributes(), count(), count(), ids).prop_map(
        |((time_unix_nano, observed_time_unix_nano), severity_number, texts, body, attributes, dropped, flags, ids)| {
            LogRecord {
                time_unix_nano,
                observed_time_unix_nano,
                severity_number,
                severity_text: texts.0,
                event_name: texts.1,
                body: body.value.is_some().then_some(body),
                attributes,
                dropped_attributes_count: dropped,
                flags,
                trace_id: ids.0,
                span_id: ids.1,
            }
        },
    );
    let scope =
        (text(), text(), attributes(), count()).prop_map(|(name, version, attributes, dropped_attributes_count)| {
            InstrumentationScope { name, version, attributes, dropped_attributes_count }
        });
    let entity = (text(), text(), vec(text(), 0..2), vec(text(), 0..2)).prop_map(
        |(schema_url, r#type, id_keys, description_keys)| EntityRef { schema_url, r#type, id_keys, description_keys },
    );
    let resource =
        (attributes(), count(), vec(entity, 0..2)).prop_map(|(attributes, dropped_attributes_count, entity_refs)| {
            Resource { attributes, dropped_attributes_count, entity_refs }
        });
    let scope_logs = (maybe(scope), vec(record, 0..3), text()).prop_map(|(scope, log_records, schema_url)| ScopeLogs {
        scope: Some(scope),
        log_records,
        schema_url,
    });
    let resource_logs =
        (maybe(resource), vec(scope_logs, 0..3), text()).prop_map(|(resource, scope_logs, schema_url)| ResourceLogs {
            resource: Some(resource),
            scope_logs,
            schema_url,
        });
    vec(resource_logs, 0..3).prop_map(|resource_logs| LogsData { resource_logs })
}

/// A record's members, as the docs describe them.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Flat {
    timestamp: Option<String>,
    observed_timestamp: Option<String>,
    severity_text: String,
    severity_number: i32,
    event_name: String,
    body: Option<Box<RawValue>>,
    attributes: Members,
    dropped_attributes_count: u32,
    trace_id: String,
    span_id: String,
    flags: u32,
    resource: Members,
    resource_dropped_attributes_count: u32,
    resource_entity_refs: Vec<FlatEntity>,
    resource_schema_url: String,
    scope: FlatScope,
    scope_schema_url: String,
}

type Members = indexmap::IndexMap<String, Box<RawValue>>;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FlatScope {
    name: String,
    version: String,
    attributes: Members,
    dropped_attributes_count: u32,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FlatEntity {
    schema_url: String,
    r#type: String,
    id_keys: Vec<String>,
    description_keys: Vec<String>,
}

fn restore_map(members: Members) -> Vec<KeyValue> {
    let is_escaped = |key: &str| key.starts_with("$$") && ["bytes", "double"].contains(&key.trim_start_matches('$'));
    members
        .into_iter()
        .map(|(key, value)| pair(key[usize::from(is_escaped(&key))..].to_owned(), restore_value(&value)))
        .collect()
}

fn restore_value(json: &RawValue) -> AnyValue {
    let (text, string) = (json.get(), |json: &RawValue| serde_json::from_str::<String>(json.get()).unwrap());
    let value = match text.as_bytes()[0] {
        b'n' => return AnyValue::default(),
        b'"' => Any::StringValue(string(json)),
        b't' | b'f' => Any::BoolValue(text == "true"),
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).unwrap();
            Any::ArrayValue(ArrayValue { values: items.into_iter().map(restore_value).collect() })
        }
        b'{' => match serde_json::from_str::<Members>(text).unwrap() {
            tagged if tagged.contains_key("$bytes") => {
                Any::BytesValue(BASE64_STANDARD.decode(string(&tagged[0])).unwrap())
            }
            tagged if tagged.contains_key("$double") => Any::DoubleValue(string(&tagged[0]).parse().unwrap()),
            members => Any::KvlistValue(KeyValueList { values: restore_map(members) }),
        },
        _ => text.parse().map_or_else(|_| Any::DoubleValue(text.parse().unwrap()), Any::IntValue),
    };
    AnyValue { value: Some(value) }
}

/// A request of that one record.
fn restore(record: &str) -> ResourceLogs {
    let flat: Flat = serde_json::from_str(record).unwrap();
    let nanos = |time: Option<String>| {
        let time = time.map(|time| chrono::DateTime::parse_from_rfc3339(&time).unwrap());
        time.map_or(0, |time| time.timestamp() as u64 * 1_000_000_000 + u64::from(time.timestamp_subsec_nanos()))
    };
    let record = LogRecord {
        time_unix_nano: nanos(flat.timestamp),
        observed_time_unix_nano: nanos(flat.observed_timestamp),
        severity_number: flat.severity_number,
        severity_text: flat.severity_text,
        event_name: flat.event_name,
        body: flat.body.as_deref().map(restore_value),
        attributes: restore_map(flat.attributes),
        dropped_attributes_count: flat.dropped_attributes_count,
        flags: flat.flags,
        trace_id: const_hex::decode(flat.trace_id).unwrap(),
        span_id: const_hex::decode(flat.span_id).unwrap(),
    };
    let FlatScope { name, version, attributes, dropped_attributes_count } = flat.scope;
    let scope = InstrumentationScope { name, version, attributes: restore_map(attributes), dropped_attributes_count };
    let entity = |FlatEntity { schema_url, r#type, id_keys, description_keys }| EntityRef {
        schema_url,
        r#type,
        id_keys,
        description_keys,
    };
    let resource = Resource {
        attributes: restore_map(flat.resource),
        dropped_attributes_count: flat.resource_dropped_attributes_count,
        entity_refs: flat.resource_entity_refs.into_iter().map(entity).collect(),
    };
    let scope_logs = ScopeLogs { scope: Some(scope), log_records: vec![record], schema_url: flat.scope_schema_url };
    ResourceLogs { resource: Some(resource), scope_logs: vec![scope_logs], schema_url: flat.resource_schema_url }
}

fn one_by_one(request: &LogsData) -> Vec<ResourceLogs> {
    let mut singles = Vec::new();
    for resource in &request.resource_logs {
        for scope in &resource.scope_logs {
            singles.extend(scope.log_records.iter().map(|record| {
                let scope_logs = vec![ScopeLogs { log_records: vec![record.clone()], ..scope.clone() }];
                ResourceLogs { scope_logs, ..resource.clone() }
            }));
        }
    }
    singles
}

fn all_doubles() -> BoxedStrategy<f64> {
    prop_oneof![any::<f64>(), prop::sample::select(vec![1.0, -0.0, 1e21, f64::NAN, f64::INFINITY, f64::NEG_INFINITY])]
        .boxed()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// They are compared encoded, since NaN equals nothing.
    #[test]
    fn nothing_of_a_record_is_lost(request in request(all_doubles())) {
        let restored = records(&request.encode_to_vec()).unwrap().iter().map(|record| restore(record).encode_to_vec()).collect::<Vec<_>>();
        prop_assert_eq!(restored, one_by_one(&request).iter().map(Message::encode_to_vec).collect::<Vec<_>>());
    }

    #[test]
    fn a_record_leaves_with_all_that_it_had(request in request(all_doubles())) {
        for record in records(&request.encode_to_vec()).unwrap() {
            let (mut sent, mut had) = (Vec::new(), restore(&record));
            let log = &mut had.scope_logs[0].log_records[0];
            let has_odd_id = [&log.trace_id, &log.span_id].iter().any(|id| ![0, 8, 16].contains(&id.len()));
            log.attributes.push(pair("priority".to_owned(), AnyValue { value: Some(Any::StringValue("low".to_owned())) }));
            let annotated = format!(r#"{},"priority":"low"}}"#, &record[..record.len() - 1]).replace("{,\"priority", "{\"priority");
            if unflatten(annotated.as_bytes(), &mut sent) {
                let sent = LogsData::decode(&sent[..]).unwrap().encode_to_vec();
                prop_assert_eq!(records(&sent), records(&LogsData { resource_logs: vec![had] }.encode_to_vec()));
            } else {
                prop_assert!(has_odd_id || !record.contains("observed_timestamp"), "{}", record);
            }
        }
    }

    #[test]
    fn json_gives_the_same_records_as_protobuf(request in request(any::<f64>().boxed())) {
        let (from_json, from_protobuf) = (records_of_json(&serde_json::to_string_pretty(&request).unwrap()), records(&request.encode_to_vec()));
        prop_assert_eq!(from_json, from_protobuf);
    }

    #[test]
    fn a_damaged_request_gives_valid_objects_or_an_error_and_never_less_than_prost(
        request in request(all_doubles()), place in any::<prop::sample::Index>(), byte in any::<u8>(),
    ) {
        let mut bytes = request.encode_to_vec();
        let place = place.index(bytes.len() + 1);
        bytes.splice(place..bytes.len().min(place + 1), [byte]);
        if let Ok(records) = records(&bytes) {
            prop_assert!(records.iter().all(|record| crate::record::json::is_object(record.as_bytes())));
            prop_assert!(LogsData::decode(&bytes[..]).iter().all(|decoded| one_by_one(decoded).len() == records.len()));
        }
    }
}

#[test]
fn the_form_of_a_record_is_fixed() {
    let request = r#"{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"shop"}}]},
        "scopeLogs":[{"scope":{"name":"app"},"logRecords":[{"timeUnixNano":"1773480413089000000","severityNumber":"SEVERITY_NUMBER_FATAL2",
        "body":{"stringValue":"no \"db\""},"attributes":[{"key":"n","value":{"intValue":"7"}},{"key":"f","value":{"doubleValue":"NaN"}}],
        "span_id":"7s6bfsPBsXQ=","traceId":"5B8EFFF798038103D269B633813FC60C","flags":null,"unknown":[1]}]}]}]}"#;
    let record = concat!(
        r#"{"timestamp":"2026-03-14T09:26:53.089000000Z","severity_number":22,"body":"no \"db\"","#,
        r#""attributes":{"n":7,"f":{"$double":"NaN"}},"trace_id":"5b8efff798038103d269b633813fc60c","span_id":"eece9b7ec3c1b174","#,
        r#""resource":{"service.name":"shop"},"scope":{"name":"app"}}"#
    );
    assert_eq!(records_of_json(request).unwrap(), [record]);
}

#[test]
fn a_string_that_is_not_utf8_costs_no_record() {
    assert_eq!(records(b"\n\x0b\x12\x09\x12\x07\x2a\x05\n\x03a\xffb").unwrap(), ["{\"body\":\"a\u{fffd}b\"}"]);
}

#[test]
fn an_error_says_where() {
    let place = "resource_logs[0].scope_logs[0].log_records[1]";
    assert_eq!(
        records_of_json(&envelope(r#"{"timeUnixNano":"soon"}"#)).unwrap_err(),
        format!("expected nanoseconds since 1970, as an integer, at byte 65 in {place}.time_unix_nano")
    );
    assert_eq!(
        records(b"\n\x08\x12\x06\x12\0\x12\x02\x1a\x09").unwrap_err(),
        format!("a field is cut short or is not protobuf, at byte 8 in {place}")
    );
}

#[test]
fn nesting_is_limited_to_64_levels() {
    let nested = |levels| {
        let (open, close) = (r#"{"arrayValue":{"values":["#.repeat(levels), "]}}".repeat(levels));
        records_of_json(&envelope(&format!(r#"{{"body":{open}{{}}{close}}}"#)))
    };
    assert!(nested(63).is_ok());
    assert!([64, 100_000].iter().all(|&levels| nested(levels).unwrap_err().contains("nested too deeply")));
}
