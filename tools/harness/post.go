package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// post times `deliver` to an endpoint that is 20 ms away: the low lane's backlog, and fresh critical records meanwhile.
func post(router string, w workload) figures {
	t := newTrial(backlog(w, *records))
	defer t.remove()
	p := t.start(router, 0)
	t.await(*records)
	p.kill()

	var taken atomic.Int64
	var lock sync.Mutex
	var waits []float64
	fresh := regexp.MustCompile(`sent-at-(\d+)`)
	endpoint := httptest.NewServer(http.HandlerFunc(func(answer http.ResponseWriter, request *http.Request) {
		body := make([]byte, request.ContentLength)
		must(io.ReadFull(request.Body, body))
		time.Sleep(10 * time.Millisecond)
		if request.Header.Get("X-Priority") == "critical" {
			lock.Lock()
			for _, found := range fresh.FindAllSubmatch(body, -1) {
				waits = append(waits, float64(time.Now().UnixNano()-must(strconv.ParseInt(string(found[1]), 10, 64)))/1e6)
			}
			lock.Unlock()
		}
		time.Sleep(10 * time.Millisecond)
		count := bytes.Count(body, []byte(`"`+t.input+`/`))
		if *format == "bulk" {
			count = bytes.Count(body, []byte("\n")) / 2
			fmt.Fprintf(answer, `{"items":[%s]}`, strings.Repeat(`,{"create":{"status":201}}`, count)[1:])
		}
		taken.Add(int64(count))
	}))
	defer endpoint.Close()
	flags := []string{"--to", endpoint.URL + "/logs/_bulk", "--format", *format}
	if strings.Contains(*format, ".") {
		flags[2] = "--template"
	}
	p = launch(t.command(router, "deliver", flags...))
	defer p.kill()
	producer := inputProducer()
	defer producer.Close()
	for taken.Load() < int64(*records/10) {
		time.Sleep(time.Millisecond)
	}
	began, first, cpu := time.Now(), taken.Load(), cpuTime(p.Process.Pid)
	for taken.Load() < int64(*records*9/10) {
		value := fmt.Appendf(nil, `{"message":"sent-at-%d"}`, time.Now().UnixNano())
		producer.Produce(ctx, &kgo.Record{Topic: t.laneTopics()[0], Value: value}, nil)
		time.Sleep(7 * time.Millisecond)
	}
	n := float64(taken.Load() - first)
	result := figures{"records_per_s": n / time.Since(began).Seconds(), "cpu_ns_per_record": float64(cpuTime(p.Process.Pid)-cpu) / n, "peak_mib": p.peakMiB()}
	time.Sleep(time.Second)
	lock.Lock()
	defer lock.Unlock()
	slices.Sort(waits)
	result["p50_ms"], result["p99_ms"] = waits[len(waits)/2], waits[len(waits)*99/100]
	return result
}
