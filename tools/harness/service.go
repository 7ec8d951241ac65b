package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The measures in this file are for logtriage alone.

const metricsAddress, ingestAddress = "127.0.0.1:19464", "127.0.0.1:19480"

func awaitReady() {
	for range 1000 {
		if answer, err := http.Get("http://" + metricsAddress + "/readyz"); err == nil && answer.Body.Close() == nil && answer.StatusCode == 200 {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	fail("the router did not become ready; see routers.log in %s", cache)
}

// idle measures a replica that has nothing to do.
func idle(router string, _ workload) figures {
	t, remove := liveTrial()
	defer remove()
	p := t.start(router, 0)
	defer p.kill()
	awaitReady()
	time.Sleep(2 * time.Second)
	cpu := cpuTime(p.Process.Pid)
	time.Sleep(*duration)
	return figures{"cpu_percent": 100 * float64(cpuTime(p.Process.Pid)-cpu) / float64(*duration), "peak_mib": p.peakMiB()}
}

// outage sends critical records to every partition of two replicas, and gives the longest that one waited after each
// kind of stop. The traffic keeps a transaction open most of the time.
func outage(router string, _ workload) figures {
	t, remove := liveTrial()
	defer remove()
	steady, victim := t.start(router, 0), t.start(router, 1)
	defer steady.kill()
	var stop atomic.Bool
	defer stop.Store(true)
	var worst atomic.Int64
	go readCommitted(t.laneTopics()[:1], new(atomic.Bool), func(r *kgo.Record) {
		var sent int64
		must(fmt.Sscanf(string(r.Value), `{"sent":%d`, &sent))
		worst.Store(max(worst.Load(), time.Now().UnixMilli()-sent))
	})
	go func() {
		producer := inputProducer()
		defer producer.Close()
		for i := 0; !stop.Load(); i++ {
			value := fmt.Appendf(nil, `{"sent":%d,"level":"fatal"}`, time.Now().UnixMilli())
			producer.Produce(ctx, &kgo.Record{Topic: t.input, Partition: int32(i % *partitions), Value: value}, nil)
			time.Sleep(time.Millisecond)
		}
	}()
	after := func(wait time.Duration, fault func()) float64 {
		time.Sleep(5 * time.Second)
		worst.Store(0)
		fault()
		time.Sleep(wait)
		return float64(worst.Load())
	}
	result := figures{"clean_stop_ms": after(4*time.Second, func() { check(victim.Process.Signal(syscall.SIGTERM)); check(victim.Wait()) })}
	victim = t.start(router, 1)
	result["crash_and_restart_ms"] = after(8*time.Second, func() { victim.kill(); victim = t.start(router, 1) })
	result["crash_ms"] = after(25*time.Second, victim.kill)
	return result
}

// hammer repeats a request on many connections, and returns the requests a second and the median time of one.
func hammer(address, request string, clients int) (perSecond, medianMs float64) {
	var group sync.WaitGroup
	waits, began := make([][]float64, clients), time.Now()
	for client := range clients {
		group.Go(func() {
			connection := must(net.Dial("tcp", address))
			defer connection.Close()
			answers := bufio.NewReader(connection)
			for time.Since(began) < *duration/4 {
				sent := time.Now()
				must(io.WriteString(connection, request))
				answer := must(http.ReadResponse(answers, nil))
				must(io.Copy(io.Discard, answer.Body))
				if answer.StatusCode != 200 {
					fail("%s answered %s", address, answer.Status)
				}
				waits[client] = append(waits[client], time.Since(sent).Seconds()*1e3)
			}
		})
	}
	group.Wait()
	all := slices.Sorted(slices.Values(slices.Concat(waits...)))
	return float64(len(all)) / time.Since(began).Seconds(), all[len(all)/2]
}

// ingest times posts to a router that is also routing them, beside the same process's /healthz.
func ingest(router string, w workload) figures {
	t, remove := liveTrial()
	defer remove()
	p := t.start(router, 0, "--ingest-addr", ingestAddress)
	defer p.kill()
	awaitReady()
	post := func(count int) string {
		var body []byte
		for id := range count {
			body = append(append(body, w.record(id, time.Now())...), '\n')
		}
		return fmt.Sprintf("POST /logs HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	}
	result := figures{}
	// That port serves 64 connections, and closes one for each further client.
	result["healthz_per_s"], _ = hammer(metricsAddress, "GET /healthz HTTP/1.1\r\nHost: bench\r\n\r\n", 48)
	result["single_posts_per_s"], _ = hammer(ingestAddress, post(1), 256)
	_, result["lone_post_ms"] = hammer(ingestAddress, post(1), 1)
	batches, _ := hammer(ingestAddress, post(1000), 16)
	result["batched_records_per_s"], result["peak_mib"] = 1000*batches, p.peakMiB()
	return result
}

// deliver routes a backlog, and then times its delivery to stdout. After that, with --rate 1000 and the low lane's
// backlog waiting, it times new critical records from their send to the input until they come out.
func deliver(router string, w workload) figures {
	t, remove := liveTrial()
	defer remove()
	live := t.input
	t.input = backlog(w, *records)
	p := t.start(router, 0)
	t.await(*records)
	p.kill()
	lines := func(flags ...string) (process, *bufio.Scanner) {
		cmd := t.command(router, "deliver", flags...)
		out := bufio.NewScanner(must(cmd.StdoutPipe()))
		out.Buffer(make([]byte, 1<<20), 1<<20)
		return launch(cmd), out
	}
	p, out := lines()
	var began time.Time
	var cpu time.Duration
	for count := 0; count < *records && out.Scan(); count++ {
		if count == *records/3 {
			began, cpu = time.Now(), cpuTime(p.Process.Pid)
		}
	}
	n := float64(*records - *records/3)
	result := figures{"records_per_s": n / time.Since(began).Seconds(), "cpu_ns_per_record": float64(cpuTime(p.Process.Pid)-cpu) / n, "peak_mib": p.peakMiB()}
	p.kill()

	t.input = live
	defer t.start(router, 0).kill()
	awaitReady()
	for _, lane := range t.laneTopics()[:3] {
		must(admin.DeleteRecords(ctx, must(admin.ListEndOffsets(ctx, lane)).Offsets()))
	}
	p, out = lines("--rate", "1000", "--group", t.prefix+"-throttled")
	defer p.kill()
	producer := inputProducer()
	defer producer.Close()
	for range 50 {
		for range 113 {
			out.Scan()
		}
		sent := time.Now()
		producer.Produce(ctx, &kgo.Record{Topic: live, Value: []byte(`{"level":"fatal"}`)}, nil)
		for out.Scan() && !bytes.HasPrefix(out.Bytes(), []byte(`{"level"`)) {
		}
		result["critical_worst_ms"] = max(result["critical_worst_ms"], time.Since(sent).Seconds()*1e3)
	}
	return result
}
