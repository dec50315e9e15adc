package daemon

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/everysession"
	"github.com/waxvm/waxvm/proto/protocol"
)

// metrics are the Prometheus metrics that come from a host's events. Dashboards rely on the names
// of all metrics, which docs/operating.md lists, so they must not change.
type metrics struct {
	events *prometheus.CounterVec
	wakes  *prometheus.HistogramVec
}

func newMetrics() metrics {
	return metrics{
		prometheus.NewCounterVec(prometheus.CounterOpts{Name: "waxvm_events_total", Help: "Lifecycle events of sessions."}, []string{"kind"}),
		prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "waxvm_wake_seconds", Help: "How long wakes took, with their time in the queue.", Buckets: prometheus.ExponentialBuckets(0.025, 2, 12),
		}, []string{"kind"}),
	}
}

func (m metrics) count(event host.SessionEvent) {
	m.events.WithLabelValues(string(event.Kind)).Inc()
	if event.Took > 0 {
		m.wakes.WithLabelValues(string(event.Kind)).Observe(event.Took.Seconds())
	}
}

// serve serves the metrics on a TCP address until stop is called, and returns their URL.
func (m metrics) serve(h *host.Host, address string) (url string, stop func() error, _ error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", nil, fmt.Errorf("can't serve metrics: %w; give an ADDRESS:PORT that is free, such as 127.0.0.1:9464", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.events, m.wakes, hostCollector{h}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return fmt.Sprintf("http://%s/metrics", listener.Addr()), server.Close, nil
}

// A hostCollector reads the host's load and sessions at each scrape.
type hostCollector struct{ host *host.Host }

// Describe sends nothing, which makes the collector unchecked. Its series come and go with the sessions.
func (hostCollector) Describe(chan<- *prometheus.Desc) {}

func (c hostCollector) Collect(to chan<- prometheus.Metric) {
	report := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc("waxvm_"+name, help, nil, labels), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	load, _ := c.host.Load(context.Background()) // if this fails, so does the listing
	states := map[host.State]float64{host.Awake: 0, host.Paused: 0, host.Asleep: 0, host.Damaged: 0}
	var used int64
	err := everysession.Visit(context.Background(), c.host, func(_ *host.Host, project string, info host.Info) {
		states[info.State]++
		used += info.Usage.Disk
		if info.VM != nil {
			session := prometheus.Labels{"session": protocol.FullName(project, info.Name)}
			report(counter, "session_awake_seconds_total", "How long a session has been awake.", info.Usage.Awake.Seconds(), session)
			report(counter, "session_cpu_seconds_total", "The CPU time of a session's VMs.", info.Usage.CPU.Seconds(), session)
			report(counter, "session_sent_bytes_total", "What a session has sent to the outside.", float64(info.Usage.Sent), session)
			report(counter, "session_received_bytes_total", "What a session has received from the outside.", float64(info.Usage.Received), session)
		}
	})
	if err != nil {
		to <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	for state, count := range states {
		report(gauge, "sessions", "Sessions, by state.", count, prometheus.Labels{"state": string(state)})
	}
	report(gauge, "queued_sessions", "Sessions that wait to wake.", float64(load.Queued), nil)
	report(gauge, "warm_vms", "Blank VMs that run, ready for sessions.", float64(load.Warm), nil)
	report(gauge, "awake_memory_bytes", "The memory of the sessions that are awake.", float64(load.AwakeMemory), nil)
	report(gauge, "disk_used_bytes", "The disk space that the sessions' disks and saved memory take.", float64(used), nil)
	report(gauge, "disk_free_bytes", "The free space in the state directory.", float64(load.FreeDisk), nil)
}
