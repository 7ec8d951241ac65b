package main

import (
	"encoding/binary"
	"fmt"
	"time"
)

var severityNumbers = map[string]uint64{"DEBUG": 5, "INFO": 9, "WARN": 13, "ERROR": 17, "CRITICAL": 20}

// perValue is the number of log records in each Kafka record.
func perValue() int { return max(*otlp, 1) }

func field(out []byte, tag byte, bytes []byte) []byte {
	return append(binary.AppendUvarint(append(out, tag<<3|2), uint64(len(bytes))), bytes...)
}

func textValue(text string) []byte { return field(nil, 1, []byte(text)) }

func intValue(number int) []byte { return binary.AppendUvarint([]byte{3 << 3}, uint64(number)) }

func attribute(out []byte, tag byte, key string, value []byte) []byte {
	return field(out, tag, field(field(nil, 1, []byte(key)), 2, value))
}

// request is the plain workload's records from first on as OTLP protobuf, with the service and host in the resource.
func (w workload) request(first int, at time.Time) []byte {
	scope := field(nil, 1, field(nil, 1, []byte("shop.http")))
	for id := first; id < first+perValue(); id++ {
		f, r := w.draw(id)
		record := binary.LittleEndian.AppendUint64([]byte{1<<3 | 1}, uint64(at.UnixNano())+uint64(id-first)*10_007)
		record = field(binary.AppendUvarint(append(record, 2<<3), severityNumbers[f.severity]), 3, []byte(f.severity))
		record = field(record, 5, textValue(fmt.Sprintf("%s %d", phrases[r.IntN(len(phrases))], r.IntN(1000))))
		record = attribute(record, 6, "http.request.method", textValue("GET"))
		record = attribute(record, 6, "url.path", textValue(fmt.Sprintf("/api/v1/orders/%d", r.IntN(1e6))))
		record = attribute(record, 6, "http.response.status_code", intValue(200))
		record = attribute(record, 6, "duration_ms", intValue(r.IntN(900)))
		record = attribute(record, 6, "customer_tier", textValue(f.tier))
		record = attribute(record, 6, "event_type", textValue(f.event))
		record = attribute(record, 6, "id", intValue(id))
		record = field(record, 9, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.Uint64()), r.Uint64()))
		scope = field(scope, 2, record)
	}
	_, r := w.draw(first)
	resource := attribute(nil, 1, "service.name", textValue(services[r.IntN(len(services))]))
	resource = attribute(resource, 1, "host.name", textValue(fmt.Sprintf("node-%03d.eu-west-1", r.IntN(200))))
	return field(nil, 1, field(field(nil, 1, resource), 2, scope))
}

// idPath is where a lane record has its id.
func idPath() string {
	if *otlp > 0 {
		return "attributes.id"
	}
	return "id"
}
