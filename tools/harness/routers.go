package main

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

//go:embed collector.yaml
var collectorConfig string

type process struct{ *exec.Cmd }

// start runs one replica of a router: "streams", "franz", "collector", or the path of a logtriage binary.
func (t trial) start(router string, replica int, flags ...string) process {
	var cmd *exec.Cmd
	switch router {
	case "streams":
		cmd = exec.Command("java", "-XX:+UseParallelGC", "-Xms512m", "-Xmx512m", "-cp", cache+"/libs/*:"+cache+"/classes", "StreamsPeer", *brokers, t.input, t.prefix)
	case "franz":
		cmd = exec.Command(must(os.Executable()), "-brokers", *brokers, "-partitions", strconv.Itoa(*partitions), "route", t.input, t.prefix, strconv.Itoa(replica))
	case "collector":
		config := strings.NewReplacer("BROKERS", *brokers, "INPUT", t.input, "PREFIX", t.prefix).Replace(collectorConfig)
		path := filepath.Join(cache, t.prefix+".yaml")
		check(os.WriteFile(path, []byte(config), 0o644))
		cmd = exec.Command(filepath.Join(cache, "collector"), "--config", path)
	default:
		cmd = t.command(router, "run", append(flags, "--metrics-addr", fmt.Sprintf("127.0.0.1:%d", 19464+replica))...)
	}
	return launch(cmd)
}

func (t trial) command(binary, name string, flags ...string) *exec.Cmd {
	binary, off := strings.CutSuffix(binary, ":off")
	return exec.Command(binary, append([]string{name, "--brokers", *brokers, "--topology", t.topology(!off)}, flags...)...)
}

func launch(cmd *exec.Cmd) process {
	cmd.Stderr = must(os.OpenFile(filepath.Join(cache, "routers.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644))
	if cmd.Stdout == nil {
		cmd.Stdout = cmd.Stderr
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(cmd.Start())
	return process{cmd}
}

// topology writes the chosen topology with this trial's names.
func (t trial) topology(overtakes bool) string {
	topLane := "batch: { count: 1 }"
	if !overtakes {
		topLane += "\n    overtake: off"
	}
	names := strings.NewReplacer("logs-raw", t.input, "events-raw", t.input, "logtriage-events", t.prefix, "group: logtriage\n", "group: "+t.prefix+"\n",
		"events-important", t.prefix+"-critical", "events-regular", t.prefix+"-normal", "events-archive", t.prefix+"-low",
		"logs-", t.prefix+"-", "events-", t.prefix+"-", "batch: { count: 1 }", topLane)
	path := filepath.Join(cache, t.prefix+".yaml")
	check(os.WriteFile(path, []byte(names.Replace(string(must(os.ReadFile(filepath.Join(*topologies, *topology+".yaml")))))), 0o644))
	return path
}

func (p process) kill() {
	p.Process.Kill()
	p.Wait()
	if p.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		fail("a router exited by itself; see routers.log in %s", cache)
	}
}

func cpuTime(pid int) time.Duration {
	stat := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')'):])
	return time.Duration(must(strconv.Atoi(fields[12]))+must(strconv.Atoi(fields[13]))) * 10 * time.Millisecond
}

func brokerCPU() (sum time.Duration) {
	_, port, _ := strings.Cut(*brokers, ":")
	for node := range *nodes {
		pid := must(os.ReadFile(filepath.Join(cache, fmt.Sprint("broker-", must(strconv.Atoi(port))+2*node), "pid")))
		sum += cpuTime(must(strconv.Atoi(strings.TrimSpace(string(pid)))))
	}
	return sum
}

func (p process) peakMiB() float64 {
	_, rest, found := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid)))), "VmHWM:")
	if !found {
		fail("the router has exited; see routers.log in %s", cache)
	}
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}
