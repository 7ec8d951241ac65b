// Command bench measures routers side by side from the outside, with a Kafka client that the product does not use.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

var (
	brokers    = flag.String("brokers", "127.0.0.1:19092", "the broker that kafka.sh started")
	nodes      = flag.Int("nodes", 1, "brokers that kafka.sh started, and the replication of every topic")
	kafkaSh    = flag.String("kafka", "", "the path of kafka.sh")
	signal     = flag.String("signal", "TERM", "what stops each broker, for restart")
	restarts   = flag.Int("restarts", 0, "times that the router is killed, for storm")
	quota      = flag.Float64("quota", 0, "bytes a second that logtriage may produce, for storm")
	format     = flag.String("format", "jsonl", "jsonl, otlp, bulk or the path of a template, for post")
	topologies = flag.String("topologies", "", "the folder of the shipped topologies")
	topology   = flag.String("topology", "default", "default, or smart-buffer (which the peers do not follow, and is not verified)")
	replicas   = flag.Int("replicas", 1, "replicas, for drain")
	headers    = flag.Int("headers", 0, "Kafka headers on each record")
	codec      = flag.String("codec", "lz4", "compression of the input: none, gzip, snappy, lz4 or zstd")
	critical   = flag.Bool("critical", false, "make half the records critical")
	partitions = flag.Int("partitions", 6, "partitions of every topic")
	records    = flag.Int("records", 6_000_000, "size of the backlog")
	seed       = flag.Uint64("seed", 1, "seed of the workload")
	shape      = flag.String("shape", "plain", "plain, small (200 B), large (100 KB), or wrapped or text (which the peers do not read)")
	otlp       = flag.Int("otlp", 0, "send OTLP protobuf with this many records in each value (which the peers do not read)")
	keyed      = flag.Bool("keyed", false, "give records keys, and check the order of each key")
	rate       = flag.Int("rate", 10_000, "records a second, for latency")
	spread     = flag.Int("spread", 1, "partitions that each 5 ms of traffic is spread over, for latency")
	duration   = flag.Duration("duration", 20*time.Second, "measured time, for latency")
	runs       = flag.Int("runs", 3, "runs of each router, taken in turn; the median is printed")
	caseFile   = flag.String("cases", "", "a file like log-cases.jsonl")
	verified   = flag.Bool("verify", true, "check the lanes after drain")

	cache = os.Getenv("BENCH_CACHE")
	admin *kadm.Client
)

func main() {
	runtime.LockOSThread() // children die with the thread that started them
	flag.Parse()
	if flag.Arg(0) == "route" {
		franzPeer(flag.Arg(1), flag.Arg(2), flag.Arg(3))
	}
	measure := map[string]func(string, workload) figures{
		"drain": drain, "latency": latency, "kills": kills, "cases": cases,
		"idle": idle, "outage": outage, "restart": restart, "storm": storm, "ingest": ingest, "deliver": deliver, "post": post,
	}[flag.Arg(0)]
	if measure == nil || flag.NArg() < 2 {
		fail("usage: run [flags] drain|latency|storm|kills|cases|idle|outage|restart|ingest|deliver|post ROUTER...  (a router is streams, franz, collector, or a logtriage binary with or without :off for overtake: off)")
	}
	*records -= *records % perValue()
	admin = kadm.NewClient(client())
	routers := flag.Args()[1:]
	results := make([][]figures, len(routers))
	for range *runs {
		for i, router := range routers {
			results[i] = append(results[i], measure(router, workload{*seed, *shape, *keyed, *critical}))
		}
	}
	for i, router := range routers {
		line := medians(results[i])
		line["router"] = router
		fmt.Println(string(must(json.Marshal(line))))
	}
}

func medians(runs []figures) map[string]any {
	result := map[string]any{}
	for name := range runs[0] {
		var values []float64
		for _, run := range runs {
			values = append(values, run[name])
		}
		slices.Sort(values)
		result[name] = math.Round(values[len(values)/2]*10) / 10
	}
	return result
}

func fail(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(1)
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
