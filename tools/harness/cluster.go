package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const stallTimeout = 90 * time.Second

var ctx = context.Background()

// A trial is one router's own group and lane topics, all named after its prefix.
type trial struct{ input, prefix string }

func (t trial) laneTopics() []string {
	var topics []string
	for _, lane := range lanes {
		topics = append(topics, t.prefix+"-"+lane)
	}
	return topics
}

func client(opts ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(opts, kgo.SeedBrokers(*brokers), kgo.MetadataMinAge(50*time.Millisecond))...))
}

func inputProducer() *kgo.Client {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	chosen, known := codecs[*codec]
	if !known {
		fail("unknown codec %q", *codec)
	}
	return client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(int32(max(256<<10, 400*perValue()))),
		kgo.ProducerBatchCompression(chosen), kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(256<<20))
}

func createTopics(topics ...string) {
	var settings map[string]*string
	if *otlp > 0 {
		settings = map[string]*string{"max.message.bytes": new(fmt.Sprint(max(1<<20, 400*perValue())))}
	}
	check(must(admin.CreateTopics(ctx, int32(*partitions), int16(*nodes), settings, topics...)).Error())
	// Many partitions take a while to get their leaders.
	for began := time.Now(); time.Since(began) < stallTimeout; time.Sleep(100 * time.Millisecond) {
		if ends, err := admin.ListEndOffsets(ctx, topics...); err == nil && ends.Error() == nil && len(ends) == len(topics) {
			return
		}
	}
	fail("%v did not get their leaders", topics)
}

func newTrial(input string) trial {
	t := trial{input, fmt.Sprintf("t%x", time.Now().UnixNano())}
	createTopics(append(t.laneTopics(), t.prefix+"-dead-letter")...)
	return t
}

// liveTrial has an input topic of its own, which starts empty.
func liveTrial() (trial, func()) {
	input := fmt.Sprintf("live-%x", time.Now().UnixNano())
	createTopics(input)
	t := newTrial(input)
	return t, func() {
		t.remove()
		must(admin.DeleteTopics(ctx, input))
	}
}

func (t trial) remove() {
	must(admin.DeleteTopics(ctx, append(t.laneTopics(), t.prefix+"-dead-letter")...))
}

// backlog returns a topic that holds the workload's first n records; value i is on partition i mod the count.
func backlog(w workload, n int) string {
	topic := fmt.Sprintf("raw-%s-%t-%d-%d-%d", w.shape, w.keyed, w.seed, n, *partitions)
	if w.critical || *headers > 0 || *codec != "lz4" || *otlp > 0 {
		topic += fmt.Sprintf("-%t-%d-%s-%d", w.critical, *headers, *codec, *otlp)
	}
	if must(admin.ListTopics(ctx)).Has(topic) {
		if total(must(admin.ListEndOffsets(ctx, topic)).Offsets()) != n {
			fail("%s is part filled; restart the broker", topic)
		}
		return topic
	}
	fill(topic, w, n)
	return topic
}

func fill(topic string, w workload, n int) {
	createTopics(topic)
	producer, start := inputProducer(), time.Now()
	defer producer.Close()
	for id := 0; id < n; id += perValue() {
		send(producer, topic, w, id, start.Add(time.Duration(id)*10*time.Microsecond))
	}
	check(producer.Flush(ctx))
}

// send writes the value that starts with the record id.
func send(producer *kgo.Client, topic string, w workload, id int, at time.Time) {
	partition := id / perValue() % *partitions
	record := &kgo.Record{Topic: topic, Partition: int32(partition), Key: w.key(id, partition), Value: w.value(id, at), Headers: w.headers(id)}
	producer.Produce(ctx, record, func(_ *kgo.Record, err error) { check(err) })
}

// total counts log records.
func total(offsets kadm.Offsets) (sum int) {
	offsets.Each(func(o kadm.Offset) { sum += int(max(o.At, 0)) * perValue() })
	return sum
}

func (t trial) committed() int {
	offsets, err := admin.FetchOffsets(ctx, t.prefix)
	if err != nil {
		return 0
	}
	return total(offsets.Offsets())
}

// await returns the group's committed count once it reaches n.
func (t trial) await(n int) int {
	last, moved := -1, time.Now()
	for {
		now := t.committed()
		if now >= n {
			return now
		}
		if now > last {
			last, moved = now, time.Now()
		} else if time.Since(moved) > stallTimeout {
			fail("the router stalled at %d of %d records; see routers.log in %s", last, n, cache)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// readCommitted hands each record of the topics to visit. Once stop is set, it reads to the topics' ends and returns.
func readCommitted(topics []string, stop *atomic.Bool, visit func(*kgo.Record)) {
	reader := client(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))
	defer reader.Close()
	type place struct {
		topic     string
		partition int32
	}
	next := map[place]int64{}
	var ends kadm.ListedOffsets
	for moved := time.Now(); time.Since(moved) < stallTimeout; {
		wait, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		fetches := reader.PollFetches(wait)
		cancel()
		fetches.EachRecord(func(r *kgo.Record) {
			next[place{r.Topic, r.Partition}] = r.Offset + 1
			if !r.Attrs.IsControl() {
				visit(r)
			}
		})
		if fetches.NumRecords() > 0 {
			moved = time.Now()
		}
		if ends == nil && stop.Load() {
			time.Sleep(time.Second) // the last commit's markers may still be on their way
			ends = must(admin.ListEndOffsets(ctx, topics...))
		}
		done := ends != nil
		ends.Each(func(end kadm.ListedOffset) { done = done && next[place{end.Topic, end.Partition}] >= end.Offset })
		if done {
			return
		}
	}
	fail("a reader of %v got nothing for %v", topics, stallTimeout)
}
