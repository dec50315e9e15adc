package e2b

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A sandbox is sampled only when a client asks for its metrics, so one that nobody watches costs nothing.
const (
	maxSamples     = 720
	sampleInterval = time.Second // the least between two samples
)

// A sample has sizes in bytes. The host measures the CPU, and the guest reports the rest.
type sample struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"` // of all its CPUs, since the previous sample
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`

	usage host.Usage
}

// samples are one sandbox's latest, oldest first.
type samples struct {
	mu   sync.Mutex
	kept []sample
}

func metrics(r request, b *sandbox, _ struct{}) (reply, error) {
	query := r.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), fmt.Sprint(int64(math.MaxInt64))), 10, 64)
	if startErr != nil || endErr != nil {
		return reply{}, wire.Errorf(http.StatusBadRequest, "start and end must be seconds since 1970")
	}
	if last := b.samples.last(); isRunning(b.info.Spec) && time.Since(last.Timestamp) >= sampleInterval {
		next, err := b.takeSample(r.Context(), last.usage)
		if err != nil {
			return reply{}, err
		}
		b.samples.add(next)
	}
	return reply{http.StatusOK, b.samples.between(start, end)}, nil
}

func (s *samples) last() sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.kept) == 0 {
		return sample{}
	}
	return s.kept[len(s.kept)-1]
}

// add drops a sample that another has overtaken.
func (s *samples) add(next sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.kept) == 0 || next.Timestamp.After(s.kept[len(s.kept)-1].Timestamp) {
		s.kept = append(s.kept[max(0, len(s.kept)+1-maxSamples):], next)
	}
}

func (s *samples) between(start, end int64) []sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := []sample{}
	for _, kept := range s.kept {
		if start <= kept.TimestampUnix && kept.TimestampUnix <= end {
			found = append(found, kept)
		}
	}
	return found
}

func (b *sandbox) takeSample(ctx context.Context, before host.Usage) (sample, error) {
	now, usage := forClient(time.Now()), b.info.Usage
	disk, err := b.session.DiskSpace(ctx, "/")
	if err != nil {
		return sample{}, err
	}
	file, err := b.session.Open(ctx, "/proc/meminfo")
	if err != nil {
		return sample{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, 64<<10))
	memory := parseMeminfo(string(text))
	busy := (usage.CPU - before.CPU).Seconds() / max(usage.Awake-before.Awake, time.Millisecond).Seconds() / float64(b.info.Spec.CPUs)
	return sample{
		Timestamp: now, TimestampUnix: now.Unix(), CPUCount: b.info.Spec.CPUs, CPUUsedPct: 100 * min(max(busy, 0), 1),
		MemUsed: memory["MemTotal"] - memory["MemAvailable"], MemTotal: memory["MemTotal"], MemCache: memory["Cached"],
		DiskUsed: disk.Used, DiskTotal: disk.Total, usage: usage,
	}, err
}

// parseMeminfo returns the sizes in /proc/meminfo, in bytes.
func parseMeminfo(text string) map[string]int64 {
	sizes := map[string]int64{}
	for line := range strings.Lines(text) {
		var name string
		var kibibytes uint32
		if _, err := fmt.Sscanf(line, "%s %d kB", &name, &kibibytes); err == nil {
			sizes[strings.TrimSuffix(name, ":")] = int64(kibibytes) << 10
		}
	}
	return sizes
}
