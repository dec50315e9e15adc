//go:build linux

package session

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Describe reports on the session without waking it. If its state can't be read, the session is described as damaged.
// The exception is a shortage on the host, such as of descriptors, which is returned as an error.
func (s *Session) Describe() (*pb.Session, error) {
	s.mu.Lock()
	vm := s.vm
	info := &pb.Session{Name: s.name, State: pb.State_STATE_ASLEEP, Crash: s.crash}
	if vm != nil {
		info.State, info.Machine = pb.State_STATE_AWAKE, vm.describe()
	} else if s.boot != "" {
		info.State = pb.State_STATE_PAUSED
	}
	usage := s.usage.read(vm)
	s.mu.Unlock()

	if err := s.describeOwner(info); vmm.IsShortage(err) {
		return nil, err
	}
	disk, memory := s.dir.Size()
	info.Usage = &pb.Usage{
		Awake: durationpb.New(usage.Awake), Cpu: durationpb.New(usage.CPU),
		DiskBytes: disk + memory, SentBytes: usage.Sent, ReceivedBytes: usage.Received,
	}
	for _, f := range s.dir.Failures() {
		info.Failures = append(info.Failures,
			&pb.Failure{Service: f.Service, Count: int32(f.Count), Time: timestamppb.New(f.Time), Reason: f.Reason, LastWords: f.LastWords})
	}
	record, err := s.load()
	if err == nil && info.Machine == nil {
		err = s.dir.CheckDisk()
	}
	switch {
	case err == nil:
		info.Id = record.ID
		info.Spec = spec.ToProto(record)
		info.ImageDigest = record.ImageDigest
		info.Created = timestamppb.New(record.Created)
		info.Revision = record.Revision
	case vmm.IsShortage(err):
		return nil, err
	case s.dir.IsGone():
		return nil, ErrNotFound
	default:
		kind, _ := errkind.Of(err)
		info.State, info.Problem, info.ProblemKind = pb.State_STATE_DAMAGED, err.Error(), pb.ErrorKind(kind)
	}
	return info, nil
}

// describeOwner adds the node of a fleet that has the session, and that node's VM.
func (s *Session) describeOwner(info *pb.Session) error {
	owner, err := s.dir.Owner()
	if owner != nil {
		info.Node = owner.Node.Name
	}
	if s.entry != nil { // this host has the session, and knows best
		return err
	}
	if owner != nil && owner.VM != nil {
		vm := owner.VM
		info.State, info.Machine, info.Crash = pb.State_STATE_AWAKE, describeMachine(vm.Info, vm.Boot, vm.PID), vm.Crash
	} else if info.Crash != "" { // the disk may have been mounted only because a VM still ran when the view was made
		info.Crash = s.dir.Crash()
	}
	return err
}

// describe needs the session's mutex.
func (vm *activeVM) describe() *pb.Machine {
	started := vm.Describe()
	machine := describeMachine(started.Info, started.Boot, vm.PID())
	machine.Timings = vm.timings
	return machine
}

func describeMachine(info vmm.Info, boot vmm.Boot, pid int) *pb.Machine {
	return &pb.Machine{
		Vmm: info.VMM, Accel: info.Accel, VmmReason: info.VMMReason, Jailed: info.Jailed, JailReason: info.JailReason,
		Pid: int32(pid), Booted: timestamppb.New(boot.Time), ColdReason: boot.ColdReason,
	}
}

// Record returns the session's stored record.
func (s *Session) Record() (state.Session, error) { return s.load() }

// DiskUsed returns how many bytes the session's disk takes on the host.
func (s *Session) DiskUsed() int64 {
	disk, _ := s.dir.Size()
	return disk
}

// Uptime returns how long ago the session's kernel booted, or zero if the session has no VM.
func (s *Session) Uptime() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.vm == nil {
		return 0
	}
	return time.Since(s.vm.Describe().Boot.Time)
}
