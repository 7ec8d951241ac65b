package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"
)

type logCase struct {
	Name     string
	Input    string
	Bytes    []byte `json:"input_base64"`
	Severity string
	Lanes    []string
}

// cases sends each line of a file like log-cases.jsonl through a router, and fails unless each ends once where it may.
func cases(router string, _ workload) figures {
	t, remove := liveTrial()
	defer remove()
	producer := inputProducer()
	defer producer.Close()
	var all []logCase
	for line := range bytes.Lines(must(os.ReadFile(*caseFile))) {
		var c logCase
		check(json.Unmarshal(line, &c))
		all = append(all, c)
		check(producer.ProduceSync(ctx, &kgo.Record{Topic: t.input, Key: []byte(c.Name), Value: append([]byte(c.Input), c.Bytes...)}).FirstErr())
	}
	p := t.start(router, 0)
	defer p.kill()
	t.await(len(all))

	arrived := map[string][]*kgo.Record{}
	var stop atomic.Bool
	stop.Store(true)
	readCommitted(append(t.laneTopics(), t.prefix+"-dead-letter"), &stop, func(r *kgo.Record) {
		arrived[string(r.Key)] = append(arrived[string(r.Key)], r)
	})
	var wrong []string
	for _, c := range all {
		if fault := c.fault(t, arrived[c.Name]); fault != "" {
			fmt.Fprintf(os.Stderr, "%s: %s\n", c.Name, fault)
			wrong = append(wrong, c.Name)
		}
	}
	if len(wrong) > 0 {
		fail("%d of %d cases are wrong: %s", len(wrong), len(all), strings.Join(wrong, " "))
	}
	return figures{"cases_right": float64(len(all))}
}

func (c logCase) fault(t trial, records []*kgo.Record) string {
	if len(records) != 1 {
		return fmt.Sprintf("arrived %d times", len(records))
	}
	lane, value := strings.TrimPrefix(records[0].Topic, t.prefix+"-"), records[0].Value
	severity := gjson.GetBytes(value, "severity").Str
	switch {
	case !slices.Contains(c.Lanes, lane):
		return fmt.Sprintf("in %s, not %v", lane, c.Lanes)
	case lane == "dead-letter":
		return ""
	case !utf8.Valid(value) || !json.Valid(value) || !gjson.ParseBytes(value).IsObject():
		return "not a JSON object"
	case len(c.Lanes) == 1 && c.Severity != "" && !strings.HasPrefix(c.Name, "unclear-") && severity != c.Severity:
		return fmt.Sprintf("severity %s, not %s", severity, c.Severity)
	}
	if !gjson.Valid(c.Input) || !gjson.Parse(c.Input).IsObject() || gjson.GetBytes(value, "raw").Exists() {
		return ""
	}
	for key, member := range gjson.Parse(c.Input).Map() {
		if key != "severity" && !bytes.Contains(value, []byte(member.Raw)) {
			return "lost its member " + key
		}
	}
	return ""
}
