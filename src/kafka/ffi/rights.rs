//! Asks what the principal may do with a topic, without trying it.

use std::ffi::{CString, c_int};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;

/// `None` where the broker does not say.
pub fn authorized_operations(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Option<Vec<rd::rd_kafka_AclOperation_t>> {
    let (client, name) = (client.native_ptr(), CString::new(topic).ok()?);
    // SAFETY: each object is made here and destroyed once, after its last use. The request copies its arguments, and
    // the result is read only while its event is alive.
    unsafe {
        let queue = rd::rd_kafka_queue_new(client);
        let topics = rd::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let options = rd::rd_kafka_AdminOptions_new(client, rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        rd::rd_kafka_DescribeTopics(client, topics, options, queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        rd::rd_kafka_TopicCollection_destroy(topics);

        let event = rd::rd_kafka_queue_poll(queue, timeout.as_millis() as c_int);
        let mut operations = None;
        let result = rd::rd_kafka_event_DescribeTopics_result(event);
        if !result.is_null() {
            let mut count = 0;
            let described = rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
            if count == 1 {
                let list = rd::rd_kafka_TopicDescription_authorized_operations(*described, &raw mut count);
                operations = (!list.is_null()).then(|| std::slice::from_raw_parts(list, count).to_vec());
            }
        }
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        operations
    }
}
