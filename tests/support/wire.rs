//! A Produce request written by hand, for what no client library will send.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::trial::Trial;

const NULL: [u8; 1] = [1];

/// A length before some bytes, as a zigzag varint.
fn sized(bytes: &[u8]) -> Vec<u8> {
    let length = 2 * bytes.len();
    let prefix = if length < 128 { vec![length as u8] } else { vec![length as u8 | 0x80, (length >> 7) as u8] };
    [&prefix, bytes].concat()
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn crc32c(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ (0x82F6_3B78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}

/// Writes one record to partition 0 of the input.
pub fn produce_with_header(trial: &Trial, value: &[u8], header_name: &[u8]) {
    let one = [2];
    produce(trial, 0, &[sized(&[&[0, 0, 0][..], &NULL, &sized(value), &one, &sized(header_name), &NULL].concat())]);
}

/// Writes one gzip batch to partition 0 of the input, with each record in a gzip member of its own.
pub fn produce_gzip_members(trial: &Trial, values: &[&[u8]]) {
    let member = |(value, offset): (&&[u8], u8)| {
        let record = sized(&[&[0, 0, 2 * offset][..], &NULL, &sized(value), &[0]].concat());
        let mut member = Vec::new();
        flate2::read::GzEncoder::new(&record[..], flate2::Compression::fast()).read_to_end(&mut member).unwrap();
        member
    };
    produce(trial, 1, &values.iter().zip(0..).map(member).collect::<Vec<_>>());
}

fn produce(trial: &Trial, codec: u8, records: &[Vec<u8>]) {
    let (last_offset, count) = ((records.len() as u32 - 1).to_be_bytes(), (records.len() as u32).to_be_bytes());
    let now = chrono::Utc::now().timestamp_millis().to_be_bytes();
    let no_producer = [0xff; 14];
    let checked = [&[0, codec][..], &last_offset, &now, &now, &no_producer, &count, &records.concat()].concat();
    let batch =
        [&[0; 8][..], &framed(&[&[0, 0, 0, 0, 2][..], &crc32c(&checked).to_be_bytes(), &checked].concat())].concat();
    let topic = trial.topic("raw");
    // Produce v3, no client or transaction id, acks=1, one topic, one partition.
    let opening =
        [0, 0, 0, 3, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0x40, 0, 0, 0, 0, 1, 0, topic.len() as u8];
    let request = [&opening[..], topic.as_bytes(), &[0, 0, 0, 1, 0, 0, 0, 0], &framed(&batch)].concat();

    let mut broker = TcpStream::connect(trial.cluster.brokers()).unwrap();
    broker.write_all(&framed(&request)).unwrap();
    let mut answer = vec![0; 24 + topic.len()];
    broker.read_exact(&mut answer).unwrap();
    assert_eq!(answer[answer.len() - 2..], [0, 0], "the broker refused the record");
}
