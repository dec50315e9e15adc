package host

import (
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// State is whether a session has a VM.
type State string

// The states of a session.
const (
	Asleep  State = "asleep"  // it is only a disk, and its next use boots it
	Paused  State = "paused"  // its memory is saved too, and its next use lets its processes continue
	Awake   State = "awake"   // it has a VM
	Damaged State = "damaged" // its state can't be read
)

var states = map[pb.State]State{
	pb.State_STATE_ASLEEP:  Asleep,
	pb.State_STATE_AWAKE:   Awake,
	pb.State_STATE_DAMAGED: Damaged,
	pb.State_STATE_PAUSED:  Paused,
}

func (s State) proto() pb.State {
	for number, state := range states {
		if state == s {
			return number
		}
	}
	if s == "" {
		return pb.State_STATE_UNSPECIFIED
	}
	return pb.State_STATE_DAMAGED // an unknown state becomes one that the server refuses
}

// Info describes a session.
type Info struct {
	Name        string
	ID          string // no other session has it, even one that reuses the name; empty if the session is Damaged
	State       State
	Spec        Spec // with its defaults filled in
	ImageDigest string
	Created     time.Time
	Usage       Usage
	VM          *VM      // nil unless the session has a VM
	Timings     []Timing // where the time of that VM's boot or restore went, unless an earlier Host started it
	Err         error    // why it is Damaged

	// Node is the node of a fleet that has the session. It is empty if none has, and outside a fleet.
	Node string
	// Outdated says that the name of the session's image now belongs to another image; see [Session.MoveToImage].
	Outdated bool
	// HasDisplay says whether the session's image sets DISPLAY, as a desktop's does. Only [Session.Info] sets it.
	HasDisplay bool
	// ImageDir is the working directory that the session's image names, if any. Only [Session.Info] sets it.
	ImageDir string

	// Crash says how the session's last VM ended, if it ended without shutting down. The VM's processes were lost,
	// and their latest writes may have been too. Crash stays set for as long as the next VM runs.
	Crash string

	// Failures lists up to 16 of the session's services, and its harness, that are failing. For a session that is
	// not awake, it lists those that were failing when its VM ended.
	Failures []Failure
}

// A Failure describes a service or harness that has failed, and has not yet run for a minute or ended a turn since.
// Its text comes from the guest, with control characters escaped.
type Failure struct {
	Service   string    // empty for the harness
	Count     int       // how many of its runs in a row have failed
	Time      time.Time // when the last of those runs ended
	Reason    string    // how that run ended, such as "exit status 1"
	LastWords string    // up to the last KiB of that run's output
}

// Usage is what a session has cost since it was made. The host measures it, so no guest can lie about it.
type Usage struct {
	Awake    time.Duration
	CPU      time.Duration // of its VMM, and so of its guest
	Disk     int64         // the bytes that its disk and any saved memory take now, even if they are shared
	Sent     int64         // the bytes that its guest has sent to the outside
	Received int64
}

// VM describes a running VM.
type VM struct {
	VMM        string    // the same values as in Config
	Accel      string    // the same values as in Config
	VMMReason  string    // why this VMM and accelerator were chosen, for people
	Jailed     bool      // whether the VMM runs under Firecracker's jailer
	JailReason string    // why, or why not
	PID        int       // the VMM's process on the host; zero for a client with a key
	Booted     time.Time // the last cold boot, of this session or of the one whose memory it has
	ColdReason string    // why the saved memory was not used, if the session was paused and yet had to boot
}

// A Timing is one step of a start. The steps are for people, and change between versions.
type Timing struct {
	Step string
	Took time.Duration
}

func usageOf(u *pb.Usage) Usage {
	return Usage{u.GetAwake().AsDuration(), u.GetCpu().AsDuration(), u.GetDiskBytes(), u.GetSentBytes(), u.GetReceivedBytes()}
}

func infoOf(s *pb.Session) Info {
	info := Info{Name: s.GetName(), ID: s.GetId(), State: states[s.GetState()], Spec: specOf(s.GetSpec()), ImageDigest: s.GetImageDigest(), Crash: s.GetCrash()}
	info.Usage, info.Outdated, info.HasDisplay, info.ImageDir = usageOf(s.GetUsage()), s.GetOutdated(), s.GetHasDisplay(), s.GetImageDir()
	info.Node = s.GetNode()
	if m := s.GetMachine(); m != nil {
		info.VM = &VM{
			VMM: m.GetVmm(), Accel: m.GetAccel(), VMMReason: m.GetVmmReason(), Jailed: m.GetJailed(), JailReason: m.GetJailReason(),
			PID: int(m.GetPid()), Booted: m.GetBooted().AsTime(), ColdReason: m.GetColdReason(),
		}
		for _, t := range m.GetTimings() {
			info.Timings = append(info.Timings, Timing{t.GetStep(), t.GetTook().AsDuration()})
		}
	}
	for _, f := range s.GetFailures() {
		info.Failures = append(info.Failures, Failure{f.GetService(), int(f.GetCount()), f.GetTime().AsTime(), f.GetReason(), f.GetLastWords()})
	}
	if info.State == Damaged {
		info.Err = fail("open", info.Name, errkind.Kind(s.GetProblemKind()).Errorf("%s", s.GetProblem()))
	} else {
		info.Created = s.GetCreated().AsTime()
	}
	return info
}
