package report

import (
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
)

// A Session describes a session.
type Session struct {
	Name    string     `json:"name"`
	State   host.State `json:"state"`
	Node    string     `json:"node,omitempty"`
	Problem string     `json:"problem,omitempty"`
	Crash   string     `json:"crash,omitempty"`
	*details
	VM *vm `json:"vm"`
}

// details are the fields that a damaged session lacks.
type details struct {
	ID          string            `json:"id"`
	Created     time.Time         `json:"created"`
	Image       string            `json:"image"`
	ImageDigest string            `json:"image_digest"`
	Outdated    bool              `json:"outdated"`
	From        string            `json:"from"`
	Tools       []toolDisk        `json:"tools"`
	Init        string            `json:"init"`
	Containers  bool              `json:"containers"`
	Checkpoints int               `json:"checkpoints"`
	CPUs        int               `json:"cpus"`
	MemoryBytes int64             `json:"memory_bytes"`
	DiskBytes   int64             `json:"disk_bytes"`
	IdleSeconds *float64          `json:"idle_seconds"`
	OnIdle      string            `json:"on_idle"`
	Labels      map[string]string `json:"labels"`

	CallTimeoutSeconds *float64  `json:"call_timeout_seconds"`
	MaxAwakeSeconds    *float64  `json:"max_awake_seconds"`
	Deadline           time.Time `json:"deadline,omitzero"`
	RemoveAtDeadline   bool      `json:"remove_at_deadline,omitempty"`
	Usage              usage     `json:"usage"`
	Failures           []failure `json:"failures"`

	Allow      []string          `json:"allow"`
	Secrets    []secret          `json:"secrets"`
	ConnectTo  map[string]string `json:"connect_to"`
	UpstreamCA string            `json:"upstream_ca"`

	Harness     []string `json:"harness"`
	HarnessEnv  []string `json:"harness_env"`
	HarnessUser string   `json:"harness_user"`
	HarnessDir  string   `json:"harness_dir"`

	Env  []string `json:"env"`
	User string   `json:"user"`
	Dir  string   `json:"dir"`
}

type usage struct {
	AwakeSeconds  float64 `json:"awake_seconds"`
	CPUSeconds    float64 `json:"cpu_seconds"`
	DiskBytes     int64   `json:"disk_bytes"`
	SentBytes     int64   `json:"sent_bytes"`
	ReceivedBytes int64   `json:"received_bytes"`
}

func newUsage(u host.Usage) usage {
	return usage{AwakeSeconds: u.Awake.Seconds(), CPUSeconds: u.CPU.Seconds(), DiskBytes: u.Disk, SentBytes: u.Sent, ReceivedBytes: u.Received}
}

type failure struct {
	Service   string    `json:"service"`
	Count     int       `json:"count"`
	Time      time.Time `json:"time"`
	Reason    string    `json:"reason"`
	LastWords string    `json:"last_words"`
}

type secret struct {
	Name    string   `json:"name"`
	Hosts   []string `json:"hosts"`
	Env     bool     `json:"env"`
	Headers []string `json:"headers"`
	Prefix  string   `json:"prefix"`
	Stable  bool     `json:"stable"`
}

type toolDisk struct {
	Image  string `json:"image"`
	Path   string `json:"path"`
	Digest string `json:"digest"`
}

type vm struct {
	VMM        string    `json:"vmm"`
	Accel      string    `json:"accel"`
	VMMReason  string    `json:"vmm_reason"`
	Jailed     bool      `json:"jailed"`
	JailReason string    `json:"jail_reason"`
	PID        int       `json:"pid"`
	Booted     time.Time `json:"booted"`
	ColdReason string    `json:"cold_reason"`
}

// NewSession describes a session.
func NewSession(info host.Info) Session {
	r := Session{Name: info.Name, State: info.State, Node: info.Node, Crash: info.Crash, VM: newVM(info.VM)}
	if info.Err != nil {
		r.Problem = info.Err.Error()
		return r
	}
	spec := info.Spec
	r.details = &details{
		ID:          info.ID,
		Created:     info.Created,
		Image:       spec.Image,
		ImageDigest: info.ImageDigest,
		Outdated:    info.Outdated,
		From:        spec.From,
		Tools:       List(spec.Tools, func(tool host.ToolDisk) toolDisk { return toolDisk(tool) }),
		Init:        spec.Init,
		Containers:  spec.Containers != nil && *spec.Containers,
		Checkpoints: spec.Checkpoints,
		CPUs:        spec.CPUs,
		MemoryBytes: spec.Memory,
		DiskBytes:   spec.Disk,
		IdleSeconds: secondsOrNever(spec.IdleTimeout),
		OnIdle:      new(flagtype.OnIdle(spec.OnIdle)).String(),
		Labels:      nonNilMap(spec.Labels),

		CallTimeoutSeconds: secondsOrNever(spec.CallTimeout),
		MaxAwakeSeconds:    secondsOrNever(spec.MaxAwake),
		Deadline:           spec.Deadline,
		RemoveAtDeadline:   spec.RemoveAtDeadline,
		Failures:           List(info.Failures, func(f host.Failure) failure { return failure(f) }),
		Usage:              newUsage(info.Usage),

		Allow:      nonNil(spec.Allow),
		Secrets:    List(spec.Secrets, newSecret),
		ConnectTo:  nonNilMap(spec.ConnectTo),
		UpstreamCA: string(spec.UpstreamCA),

		Env:         nonNil(spec.Env),
		User:        spec.User,
		Dir:         spec.Dir,
		Harness:     nonNil(spec.Harness),
		HarnessEnv:  nonNil(spec.HarnessEnv),
		HarnessUser: spec.HarnessUser,
		HarnessDir:  spec.HarnessDir,
	}
	return r
}

func newVM(from *host.VM) *vm {
	if from == nil {
		return nil
	}
	return &vm{
		VMM:        from.VMM,
		Accel:      from.Accel,
		VMMReason:  from.VMMReason,
		Jailed:     from.Jailed,
		JailReason: from.JailReason,
		PID:        from.PID,
		Booted:     from.Booted,
		ColdReason: from.ColdReason,
	}
}

func newSecret(s host.Secret) secret {
	return secret{Name: s.Name, Hosts: s.Hosts, Env: !s.NoEnv, Headers: nonNil(s.Headers), Prefix: s.Prefix, Stable: s.Stable}
}

// secondsOrNever returns nil, which is printed as null, if there is no limit.
func secondsOrNever(limit time.Duration) *float64 {
	if limit <= 0 {
		return nil
	}
	return new(limit.Seconds())
}
