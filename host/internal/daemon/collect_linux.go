package daemon

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/everysession"
	"github.com/waxvm/waxvm/proto/protocol"
)

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

// Describe sends nothing, which makes the collector unchecked. Its series come and go with the sessions.
func (*monitor) Describe(chan<- *prometheus.Desc) {}

// Collect reads the host's load and sessions at each scrape.
func (m *monitor) Collect(to chan<- prometheus.Metric) {
	var err error
	switch w := m.watched.Load(); {
	case w == nil:
	case w.node != nil:
		scrape(to).node(w.node)
	default:
		err = scrape(to).host(w.host)
	}
	if err != nil {
		to <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) report(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("waxvm_"+name, help, nil, labels), kind, value)
}

func (s scrape) host(h *host.Host) error {
	load, _ := h.Load(context.Background()) // if this fails, so does the listing
	states := map[host.State]int{host.Awake: 0, host.Paused: 0, host.Asleep: 0, host.Damaged: 0}
	var used int64
	err := everysession.Visit(context.Background(), h, func(_ *host.Host, project string, info host.Info) {
		states[info.State]++
		used += info.Usage.Disk
		if info.VM != nil {
			s.usage(protocol.FullName(project, info.Name), info.Usage)
		}
	})
	if err != nil {
		return err
	}
	s.load(load, states)
	s.report(gauge, "disk_used_bytes", "The disk space that the sessions' disks and saved memory take.", float64(used), nil)
	return nil
}

// node reports only on what a fleet's node has, so that the nodes' figures add up, and no scrape has to list the whole volume.
func (s scrape) node(node *member) {
	status, err := node.Status()
	s.report(gauge, "fleet_volume_up", "Whether the node's heartbeat reaches the volume.", number(err == nil), nil)
	if err != nil {
		return
	}
	s.report(gauge, "fleet_lease_held", "Whether the node has lately renewed its Lease.", number(status.HasLease), nil)
	s.report(gauge, "fleet_nodes", "The live nodes that this node knows of.", float64(status.Nodes), nil)
	for project, sessions := range status.Sessions {
		for _, info := range sessions {
			if used := info.GetUsage(); info.GetMachine() != nil {
				s.usage(protocol.FullName(project, info.GetName()),
					host.Usage{Awake: used.GetAwake().AsDuration(), CPU: used.GetCpu().AsDuration(), Sent: used.GetSentBytes(), Received: used.GetReceivedBytes()})
			}
		}
	}
	load := status.Load
	s.load(host.Load{Queued: int(load.GetQueued()), Warm: int(load.GetWarm()), AwakeMemory: load.GetAwakeMemory(), FreeDisk: load.GetFreeDisk()},
		map[host.State]int{host.Awake: int(load.GetAwake())})
}

func (s scrape) usage(name string, used host.Usage) {
	session := prometheus.Labels{"session": name}
	s.report(counter, "session_awake_seconds_total", "How long a session has been awake.", used.Awake.Seconds(), session)
	s.report(counter, "session_cpu_seconds_total", "The CPU time of a session's VMs.", used.CPU.Seconds(), session)
	s.report(counter, "session_sent_bytes_total", "What a session has sent to the outside.", float64(used.Sent), session)
	s.report(counter, "session_received_bytes_total", "What a session has received from the outside.", float64(used.Received), session)
}

func (s scrape) load(load host.Load, states map[host.State]int) {
	for state, count := range states {
		s.report(gauge, "sessions", "Sessions, by state.", float64(count), prometheus.Labels{"state": string(state)})
	}
	s.report(gauge, "queued_sessions", "Sessions that wait to wake.", float64(load.Queued), nil)
	s.report(gauge, "warm_vms", "Blank VMs that run, ready for sessions.", float64(load.Warm), nil)
	s.report(gauge, "awake_memory_bytes", "The memory of the sessions that are awake.", float64(load.AwakeMemory), nil)
	s.report(gauge, "disk_free_bytes", "The free space in the state directory.", float64(load.FreeDisk), nil)
}

func number(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
