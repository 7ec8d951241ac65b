//! The admin requests that the crate lacks.

use std::ffi::{CString, c_int};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_admin_op_t::{
    RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
};
use rdkafka::client::Client;

use super::c_text;

#[derive(serde::Serialize)]
pub struct GroupMember {
    /// Its `group.instance.id`, or else its client id.
    pub name: String,
    pub host: String,
    pub partitions: usize,
}

/// Sends a request, and reads its answer while that is alive. The event is null if there is no answer in time.
///
/// # Safety
/// `send` makes a request of this kind.
unsafe fn ask<T>(
    client: *mut rd::rd_kafka_t,
    kind: rd::rd_kafka_admin_op_t,
    timeout: Duration,
    send: impl FnOnce(*mut rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
    read: impl FnOnce(*mut rd::rd_kafka_event_t) -> T,
) -> T {
    // SAFETY: each object is made here and destroyed once, after its last use. A request copies its options.
    unsafe {
        let (queue, options) = (rd::rd_kafka_queue_new(client), rd::rd_kafka_AdminOptions_new(client, kind));
        send(options, queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        let event = rd::rd_kafka_queue_poll(queue, timeout.as_millis() as c_int);
        let answer = read(event);
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        answer
    }
}

/// What the principal may do with a topic. `None` where the broker does not say.
pub fn authorized_operations(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Option<Vec<rd::rd_kafka_AclOperation_t>> {
    let (client, name) = (client.native_ptr(), CString::new(topic).ok()?);
    // SAFETY: the request copies the topics, and the result is read only while its event is alive.
    unsafe {
        let send = |options, queue| {
            let topics = rd::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            rd::rd_kafka_DescribeTopics(client, topics, options, queue);
            rd::rd_kafka_TopicCollection_destroy(topics);
        };
        ask(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, send, |event| {
            let (result, mut count) = (rd::rd_kafka_event_DescribeTopics_result(event), 0);
            let described =
                (!result.is_null()).then(|| rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count))?;
            let list = (count == 1)
                .then(|| rd::rd_kafka_TopicDescription_authorized_operations(*described, &raw mut count))?;
            (!list.is_null()).then(|| std::slice::from_raw_parts(list, count).to_vec())
        })
    }
}

/// Under either group protocol. `None` where the broker does not say.
pub fn group_members(client: &Client<impl ClientContext>, group: &str, timeout: Duration) -> Option<Vec<GroupMember>> {
    let (client, name) = (client.native_ptr(), CString::new(group).ok()?);
    // SAFETY: the request copies the name, and the result is read only while its event is alive.
    unsafe {
        let text = |text: *const std::ffi::c_char| {
            (!text.is_null()).then(|| String::from_utf8_lossy(c_text(text)).into_owned())
        };
        let member = |member| GroupMember {
            name: text(rd::rd_kafka_MemberDescription_group_instance_id(member))
                .or_else(|| text(rd::rd_kafka_MemberDescription_client_id(member)))
                .unwrap_or_default(),
            host: text(rd::rd_kafka_MemberDescription_host(member)).unwrap_or_default(),
            partitions: (rd::rd_kafka_MemberDescription_assignment(member).as_ref())
                .and_then(|assignment| rd::rd_kafka_MemberAssignment_partitions(assignment).as_ref())
                .map_or(0, |list| list.cnt as usize),
        };
        let send = |options: *mut _, queue| {
            rd::rd_kafka_DescribeConsumerGroups(client, [name.as_ptr()].as_mut_ptr(), 1, options, queue)
        };
        ask(client, RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, timeout, send, |event| {
            let (result, mut count) = (rd::rd_kafka_event_DescribeConsumerGroups_result(event), 0);
            let groups = (!result.is_null())
                .then(|| rd::rd_kafka_DescribeConsumerGroups_result_groups(result, &raw mut count))?;
            let group = (count == 1).then(|| *groups)?;
            let error = rd::rd_kafka_ConsumerGroupDescription_error(group);
            if !error.is_null() {
                return (rd::rd_kafka_error_code(error)
                    == rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND)
                    .then(Vec::new);
            }
            let members = 0..rd::rd_kafka_ConsumerGroupDescription_member_count(group);
            Some(members.map(|index| member(rd::rd_kafka_ConsumerGroupDescription_member(group, index))).collect())
        })
    }
}
