package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var lanes = []string{"critical", "high", "normal", "low"}

// A workload derives each record from its id, so that a reader can tell what was sent.
type workload struct {
	seed  uint64
	shape string // wrapped is the plain record as a string inside a Kubernetes shipper's envelope
	keyed bool
	// critical makes half the records critical.
	critical bool
}

type facts struct{ severity, tier, event string }

var (
	services = []string{"checkout", "payments", "search", "gateway", "inventory", "accounts", "mailer"}
	events   = []string{"http.request", "http.request", "http.request", "cache.lookup", "db.query", "job.finished", "user.login", "auth.refresh", "queue.publish", "payment.captured"}
	tiers    = []string{"free", "free", "free", "free", "free", "free", "free", "premium", "premium", "enterprise"}
	phrases  = []string{"request completed after the upstream answered", "connection returned to the pool, idle count", "cache miss, loading the entry from the primary", "retrying the call with back-off, attempt", "wrote the order and queued a confirmation mail"}
)

func (w workload) draw(id int) (facts, *rand.Rand) {
	r := rand.New(rand.NewPCG(w.seed, uint64(id)*0x9E3779B97F4A7C15))
	severity := "CRITICAL"
	switch p := r.IntN(1000); {
	case w.critical && id%2 == 0:
	case p < 300:
		severity = "DEBUG"
	case p < 850:
		severity = "INFO"
	case p < 950:
		severity = "WARN"
	case p < 995:
		severity = "ERROR"
	}
	if w.shape == "text" {
		return facts{severity: severity}, r
	}
	return facts{severity, tiers[r.IntN(len(tiers))], events[r.IntN(len(events))]}, r
}

func (w workload) value(id int, at time.Time) []byte {
	if *otlp > 0 {
		return w.request(id, at)
	}
	return w.record(id, at)
}

func (w workload) record(id int, at time.Time) []byte {
	f, r := w.draw(id)
	service, stamp := services[r.IntN(len(services))], at.UTC().Format("2006-01-02T15:04:05.000Z")
	switch w.shape {
	case "text":
		return fmt.Appendf(nil, "%s [%s] %s %d %s, trace %016x%016x, %s", stamp, service, f.severity, id,
			phrases[r.IntN(len(phrases))], r.Uint64(), r.Uint64(), phrases[r.IntN(len(phrases))])
	case "small", "large":
		line := fmt.Appendf(nil, `{"id":%d,"event_type":"%s","service":"%s","message":"%s`, id, f.event, service, phrases[r.IntN(len(phrases))])
		for w.shape == "large" && len(line) < 100_000 {
			line = fmt.Appendf(line, `\n\tat com.shop.%s.Handler%d.run(Handler.java:%d) %s`, services[r.IntN(len(services))], r.IntN(99), r.IntN(999), phrases[r.IntN(len(phrases))])
		}
		return fmt.Appendf(line, `","customer_tier":"%s","timestamp":"%s","severity":"%s"}`, f.tier, stamp, f.severity)
	}
	line := fmt.Appendf(make([]byte, 0, 448),
		`{"timestamp":"%s","severity":"%s","service":"%s","host":"node-%03d.eu-west-1","trace_id":"%016x%016x","message":"%s %d","http":{"method":"GET","path":"/api/v1/orders/%d","status":200,"duration_ms":%d.%d},"customer_tier":"%s","event_type":"%s","id":%d}`,
		stamp, f.severity, service, r.IntN(200), r.Uint64(), r.Uint64(), phrases[r.IntN(len(phrases))], r.IntN(1000), r.IntN(1e6), r.IntN(900), r.IntN(10), f.tier, f.event, id)
	if w.shape == "plain" {
		return line
	}
	return fmt.Appendf(nil, `{"time":"%s","stream":"stdout","log":%s,"kubernetes":{"namespace_name":"shop","pod_name":"%s-%x","labels":{"app":"%s"}},"id":%d}`,
		stamp, strconv.Quote(string(line)+"\n"), service, r.Uint32(), service, id)
}

// key names one of eight senders on the partition, or is nil.
func (w workload) key(id, partition int) []byte {
	if !w.keyed {
		return nil
	}
	return fmt.Appendf(nil, "sender-%d-%d", partition, id / *partitions % 8)
}

func (w workload) headers(id int) (all []kgo.RecordHeader) {
	for i := range *headers {
		all = append(all, kgo.RecordHeader{Key: fmt.Sprintf("header-%d", i), Value: fmt.Appendf(nil, "value-%d", id%1000)})
	}
	return all
}

// decide is topology/default.yaml written out by hand: the index in lanes, and the score.
func decide(f facts) (lane, score int) {
	score, lane = 20, 3
	switch f.severity {
	case "CRITICAL", "FATAL":
		score, lane = 80, 0
	case "ERROR":
		score, lane = 60, 1
	case "WARN":
		score = 40
	}
	switch f.tier {
	case "enterprise":
		score *= 2
	case "premium":
		score += score / 2
	}
	switch {
	case len(f.event) >= 8 && f.event[:8] == "payment.":
		score += 30
	case len(f.event) >= 5 && f.event[:5] == "auth.":
		score += 20
	}
	switch {
	case score >= 100:
		lane = 0
	case score >= 80:
		lane = min(lane, 1)
	case score >= 40:
		lane = min(lane, 2)
	}
	return lane, score
}

func (w workload) lane(id int) int {
	f, _ := w.draw(id)
	lane, _ := decide(f)
	return lane
}
