#!/usr/bin/env bash
# Apache Kafka (KRaft) on loopback, from Maven's jars. `stop` also deletes its data.
# Usage: kafka.sh start|stop|restart PORT SIGNAL. KAFKA_NODES (1) brokers take two ports each, from KAFKA_PORT (19092) on.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cache=${BENCH_CACHE:-${TMPDIR:-/tmp}/logtriage-bench}
first_port=${KAFKA_PORT:-19092}
nodes=${KAFKA_NODES:-1}
ports=$(seq "$first_port" 2 $((first_port + 2 * nodes - 1)))

launch() {
  local port=$1 home=$cache/broker-$1 voters
  if [ -f "$home/pid" ] && kill -0 "$(cat "$home/pid")" 2>/dev/null; then return; fi
  voters=$(for each in $ports; do echo "$each@127.0.0.1:$((each + 1))"; done | paste -sd, -)
  rm -rf "$home" && mkdir -p "$home"
  cat >"$home/server.properties" <<END
process.roles=broker,controller
node.id=$port
controller.quorum.voters=$voters
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$((port + 1))
controller.listener.names=CONTROLLER
log.dirs=$home/data
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
default.replication.factor=$nodes
min.insync.replicas=$((nodes / 2 + 1))
offsets.topic.replication.factor=$nodes
offsets.topic.num.partitions=2
transaction.state.log.replication.factor=$nodes
transaction.state.log.min.isr=$((nodes / 2 + 1))
transaction.state.log.num.partitions=2
log.segment.delete.delay.ms=1000
END
  java -cp "$cache/libs/*" kafka.tools.StorageTool format -t bG9ndHJpYWdlLWJlbmNoIQ -c "$home/server.properties" >"$home/log" 2>&1
  boot "$home"
}

boot() {
  local home=$1
  : >"$home/log"
  LOG4J_LEVEL=INFO nohup java -Xms1g -Xmx1g -cp "$cache/libs/*" kafka.Kafka "$home/server.properties" >>"$home/log" 2>&1 </dev/null &
  echo $! >"$home/pid"
}

await() {
  for _ in $(seq 600); do
    if grep -q 'Kafka Server started' "$cache/broker-$1/log"; then return; fi
    sleep 0.1
  done
  echo "Kafka did not start; see $cache/broker-$1/log" >&2
  exit 1
}

start() {
  [ -d "$cache/libs" ] || mvn -q -B -f "$here/pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$cache/libs" >&2
  # Its own process group, so that Ctrl-C in this terminal leaves it running.
  set -m
  for port in $ports; do launch "$port"; done
  for port in $ports; do await "$port"; done
}

# One broker, which keeps its data.
restart() {
  local home=$cache/broker-$1 pid
  pid=$(cat "$home/pid")
  kill "-$2" "$pid"
  while ps -o stat= -p "$pid" | grep -qv Z; do sleep 0.1; done
  set -m
  boot "$home"
  await "$1"
}

stop() {
  for port in $ports; do
    [ -f "$cache/broker-$port/pid" ] || continue
    kill -9 "$(cat "$cache/broker-$port/pid")" 2>/dev/null || true
    rm -rf "$cache/broker-$port"
  done
}

case ${1:-} in
  start | stop) "$1" ;;
  restart) restart "$2" "$3" ;;
  *) echo "usage: $0 start|stop|restart PORT SIGNAL" >&2 && exit 2 ;;
esac
