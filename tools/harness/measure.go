package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"
)

type figures map[string]float64

// drain times a router on a backlog. The first third is left out, so that start-up and the JIT do not count.
func drain(router string, w workload) figures {
	t := newTrial(backlog(w, *records))
	defer t.remove()
	var all []process
	for replica := range *replicas {
		all = append(all, t.start(router, replica))
		defer all[replica].kill()
	}
	routerCPU := func() (sum time.Duration) {
		for _, p := range all {
			sum += cpuTime(p.Process.Pid)
		}
		return sum
	}
	warm := t.await(*records / 3)
	began, cpu, broker := time.Now(), routerCPU(), brokerCPU()
	n := float64(t.await(*records) - warm)
	result := figures{
		"records_per_s":        n / time.Since(began).Seconds(),
		"cpu_ns_per_record":    float64(routerCPU()-cpu) / n,
		"broker_ns_per_record": float64(brokerCPU()-broker) / n,
		"peak_mib":             all[0].peakMiB(),
		"record_bytes":         float64(len(w.value(*records/2, began)) / perValue()),
	}
	if isVerified(router) {
		t.verify(w, *records)
	}
	return result
}

// latency times each critical record from its send to a read_committed reader, under steady traffic.
func latency(router string, w workload) figures {
	const tick, warmUp = 5 * time.Millisecond, 10 * time.Second
	t, remove := liveTrial()
	defer remove()
	p := t.start(router, 0)
	defer p.kill()

	perTick, ticks, warmTicks := max(*rate/200, 1), int((warmUp+*duration)/tick), int(warmUp/tick)
	sent := make([]atomic.Int64, ticks)
	var waits []float64
	var stop atomic.Bool
	read := make(chan struct{})
	go func() {
		defer close(read)
		readCommitted(t.laneTopics()[:1], &stop, func(r *kgo.Record) {
			if i := int(gjson.GetBytes(r.Value, "id").Int()) / perTick; i >= warmTicks {
				waits = append(waits, float64(time.Now().UnixNano()-sent[i].Load())/1e6)
			}
		})
	}()

	producer, start, critical := inputProducer(), time.Now(), 0
	defer producer.Close()
	var cpu, broker time.Duration
	for i := range ticks {
		time.Sleep(time.Until(start.Add(time.Duration(i) * tick)))
		if i == warmTicks {
			cpu, broker, critical = cpuTime(p.Process.Pid), brokerCPU(), 0
		}
		var batch []*kgo.Record
		for id := i * perTick; id < (i+1)*perTick; id++ {
			partition := (i**spread + id%*spread) % *partitions
			batch = append(batch, &kgo.Record{Topic: t.input, Partition: int32(partition), Key: w.key(id, partition), Value: w.record(id, time.Now())})
			if w.lane(id) == 0 {
				critical++
			}
		}
		sent[i].Store(time.Now().UnixNano())
		for _, r := range batch {
			producer.Produce(ctx, r, func(_ *kgo.Record, err error) { check(err) })
		}
	}
	result := figures{
		"cpu_percent":    100 * float64(cpuTime(p.Process.Pid)-cpu) / float64(*duration),
		"broker_percent": 100 * float64(brokerCPU()-broker) / float64(*duration),
		"peak_mib":       p.peakMiB(),
	}
	t.await(ticks * perTick)
	stop.Store(true)
	<-read
	if len(waits) != critical || critical == 0 {
		fail("%s: %d of %d critical records arrived", router, len(waits), critical)
	}
	slices.Sort(waits)
	result["p50_ms"], result["p99_ms"] = waits[len(waits)/2], waits[len(waits)*99/100]
	return result
}

// kills routes a backlog with two replicas, and kills and restarts one of them at each of five points.
func kills(router string, w workload) figures {
	t := newTrial(backlog(w, *records))
	defer t.remove()
	replicas := []process{t.start(router, 0), t.start(router, 1)}
	began := time.Now()
	for i := range 5 {
		if t.await(*records*(i+1)/8) >= *records {
			fail("the backlog ran out before kill %d; raise -records", i+1)
		}
		time.Sleep(time.Duration(rand.IntN(50)) * time.Millisecond)
		replicas[i%2].kill()
		replicas[i%2] = t.start(router, i%2)
	}
	t.await(*records)
	took := time.Since(began)
	t.verify(w, *records)
	for _, p := range replicas {
		p.kill()
	}
	return figures{"seconds": took.Seconds()}
}

// isVerified leaves out the Collector, which rewrites each record and may repeat it.
func isVerified(router string) bool {
	return *verified && *topology == "default" && router != "collector"
}

// verify fails unless each record is in its lane once, intact, scored, and in its key's order.
func (t trial) verify(w workload, n int) {
	seen, latest := make([]bool, n), map[[2]string]int{}
	var found, doubled, wrong, disordered int
	var stop atomic.Bool
	stop.Store(true)
	topics := t.laneTopics()
	readCommitted(append(topics, t.prefix+"-dead-letter"), &stop, func(r *kgo.Record) {
		got := gjson.GetManyBytes(r.Value, idPath(), "priority", "priority_score", "timestamp", "time", "raw")
		id, stamp := int(got[0].Int()), got[3].Str+got[4].Str
		if words := strings.Fields(got[5].Str); w.shape == "text" {
			id, stamp = must(strconv.Atoi(words[3])), words[0]
		}
		f, _ := w.draw(id)
		lane, score := decide(f)
		at, _ := time.Parse(time.RFC3339, stamp)
		sent := w.record(id, at)
		if w.shape == "text" {
			sent = fmt.Appendf(nil, `{"raw":%q}`, sent)
		}
		last := fmt.Appendf(nil, `"logtriage":{"source":"%s/%d/%d","score":%d}}`, t.input, id%*partitions, id / *partitions, score)
		intact := bytes.HasPrefix(r.Value, sent[:len(sent)-1]) && bytes.HasSuffix(r.Value, last) && gjson.ValidBytes(r.Value)
		if value := id / perValue(); *otlp > 0 {
			last = fmt.Appendf(nil, `"source":"%s/%d/%d/%d","score":%d}}`, t.input, value%*partitions, value / *partitions, id%*otlp, score)
			intact = bytes.Contains(r.Value, []byte(`"resource":{"service.name":`)) && bytes.HasSuffix(r.Value, last) && gjson.ValidBytes(r.Value)
		}
		if !intact || len(r.Headers) != *headers || !bytes.Equal(r.Key, w.key(id, id%*partitions)) || r.Topic != topics[lane] || got[1].Str != lanes[lane] || got[2].Num != float64(score) {
			wrong++
		}
		if seen[id] {
			doubled++
			return
		}
		seen[id] = true
		found++
		stream := [2]string{r.Topic, string(r.Key)}
		if w.keyed && id < latest[stream] {
			disordered++
		}
		latest[stream] = id
	})
	if found != n || doubled+wrong+disordered > 0 {
		fail("of %d records: %d lost, %d doubled, %d wrong, %d out of order", n, n-found, doubled, wrong, disordered)
	}
}
