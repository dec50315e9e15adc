package cli

import (
	"maps"
	"time"

	"github.com/waxvm/waxvm/host"
)

// A sessionReport is what --json prints for a session. Its names are a promise, documented in docs/cli.md.
type sessionReport struct {
	Name    string     `json:"name"`
	State   host.State `json:"state"`
	Problem string     `json:"problem,omitempty"`
	Crash   string     `json:"crash,omitempty"`
	*specReport
	VM *vmReport `json:"vm"`
}

type specReport struct {
	Created     time.Time    `json:"created"`
	Image       string       `json:"image"`
	ImageDigest string       `json:"image_digest"`
	From        string       `json:"from"`
	Tools       []toolReport `json:"tools"`
	Init        string       `json:"init"`
	CPUs        int          `json:"cpus"`
	MemoryBytes int64        `json:"memory_bytes"`
	DiskBytes   int64        `json:"disk_bytes"`
	IdleSeconds *float64     `json:"idle_seconds"`
	OnIdle      string       `json:"on_idle"`
	Labels      labels       `json:"labels"`

	CallTimeoutSeconds *float64    `json:"call_timeout_seconds"`
	MaxAwakeSeconds    *float64    `json:"max_awake_seconds"`
	Usage              usageReport `json:"usage"`

	Allow      []string          `json:"allow"`
	Secrets    []secretReport    `json:"secrets"`
	ConnectTo  map[string]string `json:"connect_to"`
	UpstreamCA string            `json:"upstream_ca"`
	Harness    []string          `json:"harness"`
}

type usageReport struct {
	AwakeSeconds  float64 `json:"awake_seconds"`
	CPUSeconds    float64 `json:"cpu_seconds"`
	DiskBytes     int64   `json:"disk_bytes"`
	SentBytes     int64   `json:"sent_bytes"`
	ReceivedBytes int64   `json:"received_bytes"`
}

type secretReport struct {
	Name    string   `json:"name"`
	Hosts   []string `json:"hosts"`
	Env     bool     `json:"env"`
	Headers []string `json:"headers"`
}

type toolReport struct {
	Image  string `json:"image"`
	Path   string `json:"path"`
	Digest string `json:"digest"`
}

type vmReport struct {
	VMM        string    `json:"vmm"`
	Accel      string    `json:"accel"`
	VMMReason  string    `json:"vmm_reason"`
	Jailed     bool      `json:"jailed"`
	JailReason string    `json:"jail_reason"`
	PID        int       `json:"pid"`
	Booted     time.Time `json:"booted"`
	ColdReason string    `json:"cold_reason"`
}

func sessionReportOf(info host.Info) sessionReport {
	r := sessionReport{Name: info.Name, State: info.State, Crash: info.Crash}
	if vm := info.VM; vm != nil {
		r.VM = &vmReport{VMM: vm.VMM, Accel: vm.Accel, VMMReason: vm.VMMReason, Jailed: vm.Jailed, JailReason: vm.JailReason, PID: vm.PID, Booted: vm.Booted, ColdReason: vm.ColdReason}
	}
	if info.Err != nil {
		r.Problem = withoutSession(info.Err).Error()
		return r
	}
	spec := info.Spec
	r.specReport = &specReport{
		Created: info.Created, Image: spec.Image, ImageDigest: info.ImageDigest, Init: spec.Init,
		CPUs: spec.CPUs, MemoryBytes: spec.Memory, DiskBytes: spec.Disk, Labels: spec.Labels,
		From: spec.From, OnIdle: new(onIdle(spec.OnIdle)).String(),
		Allow: append([]string{}, spec.Allow...), ConnectTo: map[string]string{},
		UpstreamCA: string(spec.UpstreamCA), Harness: append([]string{}, spec.Harness...),
	}
	maps.Copy(r.ConnectTo, spec.ConnectTo)
	r.Secrets = reportsOf(spec.Secrets, func(s host.Secret) secretReport {
		return secretReport{Name: s.Name, Hosts: s.Hosts, Env: !s.NoEnv, Headers: append([]string{}, s.Headers...)}
	})
	r.Tools = reportsOf(spec.Tools, func(tool host.ToolDisk) toolReport { return toolReport(tool) })
	r.IdleSeconds, r.CallTimeoutSeconds, r.MaxAwakeSeconds = secondsOrNever(spec.IdleTimeout), secondsOrNever(spec.CallTimeout), secondsOrNever(spec.MaxAwake)
	used := info.Usage
	r.Usage = usageReport{used.Awake.Seconds(), used.CPU.Seconds(), used.Disk, used.Sent, used.Received}
	if r.Labels == nil {
		r.Labels = labels{}
	}
	return r
}

func secondsOrNever(limit time.Duration) *float64 {
	if limit <= 0 {
		return nil
	}
	return new(limit.Seconds())
}
