package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"
)

// restart restarts each broker in turn under an idle replica. As soon as one is back, a fatal record goes to each
// partition, and the longest that one waited is the figure. The harness's clients are new each time, so that their own
// back-off does not count.
func restart(router string, _ workload) figures {
	t, remove := liveTrial()
	defer remove()
	p := t.start(router, 0)
	defer p.kill()
	awaitReady()
	t.timeFatalRecords(0)
	_, port, _ := strings.Cut(*brokers, ":")
	var worst time.Duration
	for node := range *nodes {
		time.Sleep(3 * time.Second)
		check(exec.Command(*kafkaSh, "restart", strconv.Itoa(must(strconv.Atoi(port))+2*node), *signal).Run())
		worst = max(worst, t.timeFatalRecords(node+1))
	}
	return figures{"worst_ms": float64(worst.Milliseconds())}
}

// timeFatalRecords counts from when Kafka has acknowledged them.
func (t trial) timeFatalRecords(round int) time.Duration {
	var records []*kgo.Record
	for partition := range int32(*partitions) {
		records = append(records, &kgo.Record{Topic: t.input, Partition: partition, Value: fmt.Appendf(nil, `{"round":%d,"level":"fatal"}`, round)})
	}
	producer := inputProducer()
	defer producer.Close()
	check(producer.ProduceSync(ctx, records...).FirstErr())
	var waited time.Duration
	var stop atomic.Bool
	sent, arrived := time.Now(), 0
	readCommitted(t.laneTopics()[:1], &stop, func(r *kgo.Record) {
		if int(gjson.GetBytes(r.Value, "round").Int()) == round {
			waited, arrived = time.Since(sent), arrived+1
			stop.Store(arrived == len(records))
		}
	})
	return waited
}
