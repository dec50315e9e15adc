package host

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Spec is a session's shape and policy. A zero field means its default, and all text is UTF-8.
type Spec struct {
	// Image names the root disk among the [Images], by default "base". A session keeps the image that
	// it was created with, even if the name is later given to another image.
	Image string

	// ImageDigest is set by the host. A [Session.Update] that leaves it alone keeps that very image.
	// If it is empty while Image is set, in an update or beside From, the spec asks for the image that has
	// the name now. That is an error if the name has since been given to another image.
	ImageDigest string

	// From names a [Snapshot] to start from. Each zero field then takes the snapshot's value. So a nil slice or
	// map inherits, and an empty one stays empty. The image must be the snapshot's. If Tools, Init, Containers, CPUs,
	// Memory, Disk, the Harness or its settings differ from the snapshot's, the session starts from the snapshot's disk, without its memory.
	From string

	// WithSecrets makes [Host.Create] also take the values of the snapshot's secrets. Without it, the session
	// has the snapshot's secrets but not their values. It needs From, and is not stored.
	WithSecrets bool

	// Tools are up to 8 further images, mounted read-only.
	Tools []ToolDisk

	// Init is the path of a program in the image, such as "/sbin/init", to run as the tenant's PID 1.
	// The default is the one that the image records, as stock:systemd does, and "none" runs none.
	Init string

	// Containers lets Docker and Podman run in the guest, which opens more of the guest's kernel to the tenant.
	// The default is what the image records, as stock:docker does, or else false.
	Containers *bool

	// CPUs is from 1 to 32. The default is what the image records, or else 1.
	CPUs int

	// Memory is in bytes, from 128 MiB to 1 TiB. The default is what the image records, or else 512 MiB.
	Memory int64

	// Disk is the size of the writable disk in bytes, from 256 MiB to 4 TiB, rounded up to 128 MiB.
	// The default is 10 GiB. It takes space on the host only as it is written. It can grow but not shrink.
	Disk int64

	// Env holds NAME=value entries for every call, under 128 KiB in all. They override the image's, and a call's own override them.
	// The guest sees these values, so give credentials as Secrets instead.
	Env []string

	// User is the USER or USER:GROUP of calls and file operations that name none. The default is the image's, or else root.
	User string

	// Dir is the absolute path at which calls and relative paths start. The default is the image's, or else /.
	// If it is missing, it is created, and belongs to User.
	Dir string

	// NoServices keeps a boot from starting the session's services, as for a copy whose files must stay as they are.
	NoServices bool
	// Checkpoints is how far back [Session.Diff] and [Session.Undo] can reach. It counts the calls with an ID that
	// changed files, and can be up to 1000. Zero means that the session keeps no checkpoints.
	Checkpoints int

	// IdleTimeout is how long the session stays awake with no running call, transfer or forwarded
	// traffic. The default is 5 minutes, and a negative value means for ever.
	IdleTimeout time.Duration

	// OnIdle is what the session becomes after that time: [Asleep], the default, or [Paused].
	OnIdle State

	// CallTimeout is the [Cmd.Timeout] of a call that has none, other than a service or a harness's turn.
	// By default there is none.
	CallTimeout time.Duration

	// MaxAwake is how long the session may stay awake at a stretch. Then it is put to sleep, busy or not,
	// and its next use wakes it again. By default there is no limit.
	MaxAwake time.Duration

	// Deadline is when the session's work ends. Until then it never counts as idle. If it is awake at that time,
	// it becomes what OnIdle says, busy or not. From then on, any use that would wake it fails with [ErrExhausted],
	// until an update moves the deadline. No snapshot, fork or import takes the deadline. By default there is none.
	Deadline time.Time

	// RemoveAtDeadline removes the session at its Deadline instead, whether it is awake or not.
	RemoveAtDeadline bool

	// Allow lists all that the guest may connect to, up to 1024 rules. HOST, *.HOST and * mean HTTPS on
	// port 443, intercepted. HOST:80 is plain HTTP. Any other HOST:PORT, or tcp://HOST:PORT, is passed
	// through unread. It needs [Config.Egress].
	Allow []string

	// Secrets are up to 64 credentials that the guest can use without holding them.
	Secrets []Secret

	// ConnectTo maps an allowed HOST:PORT to the ADDR:PORT to dial instead. It is the only way
	// to a loopback or private address.
	ConnectTo map[string]string

	// UpstreamCA holds PEM certificates that the gateway trusts for this session, beside the system's.
	UpstreamCA []byte

	// EgressNote is the caller's own record of where the four fields above came from, in up to 1 MiB.
	// The host only stores it. `waxvm mcp` keeps there what its command line has added.
	EgressNote string

	// Harness is the program and arguments of the session's agent, which takes messages from
	// [Session.Send]. It is started at each boot, and again if it exits, with `--session-mode new` appended,
	// or `--session-mode resume` once the session has taken a message. It reads lines of
	// {"id":ID,"text":TEXT} on stdin, and ends each turn with the line {"type":"done","id":ID} on stdout.
	// During a turn, it may get the line {"type":"input","id":ID,"text":TEXT}, and SIGINT from [Session.Interrupt].
	Harness []string

	// HarnessEnv adds to Env for the harness. HarnessUser and HarnessDir, if set, take the place of User and Dir.
	HarnessEnv              []string
	HarnessUser, HarnessDir string

	// Labels are the caller's own notes: up to 64, each of up to 1024 bytes of UTF-8.
	Labels map[string]string
}

// A ToolDisk is an image that a session sees at a path, and can't change.
type ToolDisk struct {
	// Image is its name among the [Images].
	Image string

	// Path is absolute, and must not overlap /proc, /sys, /dev, /run or the session's other tool disks.
	Path string

	// Digest is set by the host. A [Session.Update] that leaves Image and Digest alone keeps that very
	// image; clear Digest to take the one that has the name now.
	Digest string
}

// A Secret is a credential that a session can use and never holds. The guest gets a token, which is new at
// each cold boot. In HTTPS requests to the secret's hosts, the gateway replaces the token in the credential headers with the value.
// The value comes from the gateway's look-up function, or else from Value or [Session.SetSecret].
type Secret struct {
	// Name names the variable that holds the token, and the token's file in /run/waxvm/secrets, which only root can read.
	Name string
	// Hosts are HOST, *.HOST or *. They must also be in [Spec.Allow].
	Hosts []string
	// NoEnv leaves the token out of the environment.
	NoEnv bool
	// Headers names up to 16 request headers in which the token is swapped, beside the usual
	// credential headers such as Authorization and X-Api-Key.
	Headers []string
	// Prefix is what the token starts with, such as "sk-ant-", for clients that check the form of a key.
	Prefix string
	// Stable keeps one token for the session's life, so that a token that was saved in a file still works after a sleep.
	Stable bool
	// Value, if not empty, is stored as by [Session.SetSecret], in one step with the create or update
	// that has it. It is always empty in a spec that the host returns.
	Value string
}

// emptyFields names, as session.proto does, the slices and maps that are empty but not nil.
// The wire format can't tell the two apart, and beside From they mean different things.
func (s Spec) emptyFields() (names []string) {
	for name, field := range map[string]any{
		"tools": s.Tools, "allow": s.Allow, "secrets": s.Secrets, "connect_to": s.ConnectTo,
		"upstream_ca": s.UpstreamCA, "harness": s.Harness, "labels": s.Labels, "env": s.Env, "harness_env": s.HarnessEnv,
	} {
		if value := reflect.ValueOf(field); !value.IsNil() && value.Len() == 0 {
			names = append(names, name)
		}
	}
	return names
}

// needsRecentDaemon reports whether the spec sets a field that a daemon of the first release would silently drop.
func (s Spec) needsRecentDaemon() bool {
	return len(s.Env)+len(s.User)+len(s.Dir)+len(s.HarnessEnv)+len(s.HarnessUser)+len(s.HarnessDir) > 0 || !s.Deadline.IsZero() ||
		s.Containers != nil || s.NoServices || s.Checkpoints != 0 || slices.ContainsFunc(s.Secrets, func(secret Secret) bool { return secret.Prefix != "" || secret.Stable })
}

// checkUTF8 refuses text that gRPC can't carry. gRPC's own error would not name the field.
func (s Spec) checkUTF8() error {
	for field, value := range reflect.ValueOf(s).Fields() {
		if !utf8.ValidString(fmt.Sprint(value)) {
			return errkind.Invalid.Errorf("the spec's %s must be UTF-8", field.Name)
		}
	}
	return nil
}

func (s Spec) proto() *pb.Spec {
	var tools []*pb.ToolDisk
	for _, tool := range s.Tools {
		tools = append(tools, &pb.ToolDisk{Image: tool.Image, Path: tool.Path, Digest: tool.Digest})
	}
	var secrets []*pb.Secret
	for _, secret := range s.Secrets {
		secrets = append(secrets, &pb.Secret{
			Name: secret.Name, Hosts: secret.Hosts, NoEnv: secret.NoEnv, Headers: secret.Headers,
			Prefix: secret.Prefix, Stable: secret.Stable, Value: []byte(secret.Value),
		})
	}
	return &pb.Spec{
		Image:       s.Image,
		ImageDigest: &s.ImageDigest,
		From:        s.From,
		WithSecrets: s.WithSecrets,
		OnIdle:      s.OnIdle.proto(),
		Tools:       tools,
		Init:        s.Init,
		Containers:  s.Containers,
		NoServices:  s.NoServices,
		Checkpoints: clampToInt32(s.Checkpoints),
		Cpus:        clampToInt32(s.CPUs),
		Memory:      s.Memory,
		Disk:        s.Disk,
		IdleTimeout: durationpb.New(s.IdleTimeout),
		CallTimeout: durationpb.New(s.CallTimeout),
		MaxAwake:    durationpb.New(s.MaxAwake),
		Allow:       s.Allow,
		Secrets:     secrets,
		ConnectTo:   s.ConnectTo,
		UpstreamCa:  s.UpstreamCA,
		EgressNote:  s.EgressNote,
		Harness:     s.Harness,
		Labels:      s.Labels,
		Env:         s.Env,
		User:        s.User,
		Dir:         s.Dir,
		HarnessEnv:  s.HarnessEnv,
		HarnessUser: s.HarnessUser,
		HarnessDir:  s.HarnessDir,

		Deadline:         rpc.Timestamp(s.Deadline),
		RemoveAtDeadline: s.RemoveAtDeadline,
	}
}

func specOf(s *pb.Spec) Spec {
	var tools []ToolDisk
	for _, tool := range s.GetTools() {
		tools = append(tools, ToolDisk{Image: tool.GetImage(), Path: tool.GetPath(), Digest: tool.GetDigest()})
	}
	var secrets []Secret
	for _, secret := range s.GetSecrets() {
		secrets = append(secrets, Secret{
			Name: secret.GetName(), Hosts: secret.GetHosts(), NoEnv: secret.GetNoEnv(), Headers: secret.GetHeaders(),
			Prefix: secret.GetPrefix(), Stable: secret.GetStable(),
		})
	}
	var containers *bool
	if s != nil {
		containers = s.Containers
	}
	return Spec{
		Image:       s.GetImage(),
		ImageDigest: s.GetImageDigest(),
		From:        s.GetFrom(),
		OnIdle:      states[s.GetOnIdle()],
		Tools:       tools,
		Init:        s.GetInit(),
		Containers:  containers,
		NoServices:  s.GetNoServices(),
		Checkpoints: int(s.GetCheckpoints()),
		CPUs:        int(s.GetCpus()),
		Memory:      s.GetMemory(),
		Disk:        s.GetDisk(),
		IdleTimeout: s.GetIdleTimeout().AsDuration(),
		CallTimeout: s.GetCallTimeout().AsDuration(),
		MaxAwake:    s.GetMaxAwake().AsDuration(),
		Allow:       s.GetAllow(),
		Secrets:     secrets,
		ConnectTo:   s.GetConnectTo(),
		UpstreamCA:  s.GetUpstreamCa(),
		EgressNote:  s.GetEgressNote(),
		Harness:     s.GetHarness(),
		Labels:      s.GetLabels(),
		Env:         s.GetEnv(),
		User:        s.GetUser(),
		Dir:         s.GetDir(),
		HarnessEnv:  s.GetHarnessEnv(),
		HarnessUser: s.GetHarnessUser(),
		HarnessDir:  s.GetHarnessDir(),

		Deadline:         rpc.Time(s.GetDeadline()),
		RemoveAtDeadline: s.GetRemoveAtDeadline(),
	}
}

// clampToInt32 keeps a number that is out of range from wrapping around to one that the host would accept.
func clampToInt32(n int) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }
