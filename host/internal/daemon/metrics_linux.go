package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waxvm/waxvm/host"
)

// A monitor serves a daemon's Prometheus metrics and its probes. Dashboards rely on the names
// of all metrics, which docs/operating.md lists, so they must not change.
type monitor struct {
	events  *prometheus.CounterVec
	wakes   *prometheus.HistogramVec
	watched atomic.Pointer[watched] // nil while no host is being served
}

type watched struct {
	host *host.Host
	node *member // nil outside a fleet
}

func newMonitor() *monitor {
	return &monitor{
		events: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "waxvm_events_total", Help: "Lifecycle events of sessions."}, []string{"kind"}),
		wakes: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "waxvm_wake_seconds", Help: "How long wakes took, with their time in the queue.", Buckets: prometheus.ExponentialBuckets(0.025, 2, 12),
		}, []string{"kind"}),
	}
}

// watch reports on a host until stop is called.
func (m *monitor) watch(h *host.Host, node *member) (stop func()) {
	m.watched.Store(&watched{h, node})
	return func() { m.watched.Store(nil) }
}

func (m *monitor) count(event host.SessionEvent) {
	m.events.WithLabelValues(string(event.Kind)).Inc()
	if event.Took > 0 {
		m.wakes.WithLabelValues(string(event.Kind)).Observe(event.Took.Seconds())
	}
}

// serve serves the metrics on a TCP address until stop is called, and returns their URL.
func (m *monitor) serve(address string) (url string, stop func() error, _ error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", nil, fmt.Errorf("can't serve metrics: %w; give an ADDRESS:PORT that is free, such as 127.0.0.1:9464", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.events, m.wakes, m, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := m.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return fmt.Sprintf("http://%s/metrics", listener.Addr()), server.Close, nil
}

// ready returns an error unless the daemon takes new work.
func (m *monitor) ready(ctx context.Context) error {
	w := m.watched.Load()
	if w == nil {
		return errors.New("the daemon is starting or stopping")
	}
	if w.node != nil {
		return w.node.Ready()
	}
	load, err := w.host.Load(ctx)
	if load.Draining {
		return host.ErrDraining
	}
	return err
}
