//go:build linux

package engine

import (
	"cmp"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// describe tells of a session without waking it. One whose state can't be read is described as damaged,
// unless the cause is a shortage on the host, which is returned as an error.
func (e *Engine) describe(name string) (*pb.Session, error) {
	s, err := e.session(name)
	if err != nil {
		return nil, err
	}
	info := &pb.Session{Name: name}
	if err := s.describe(info); vmm.IsShortage(err) {
		return nil, err
	} else if err != nil {
		info.State, info.Problem = pb.State_STATE_DAMAGED, err.Error()
		kind, _ := errkind.Of(err)
		info.ProblemKind = pb.ErrorKind(kind)
	}
	return info, nil
}

// describe fills in as much of info as it can.
func (s *session) describe(info *pb.Session) error {
	s.mu.Lock()
	g, usage := s.guest, s.meter.read(s.guest)
	switch {
	case g != nil:
		info.State, info.Crash = pb.State_STATE_AWAKE, s.dir.CrashBeforeVM()
		info.Machine = &pb.Machine{
			Vmm: g.VMM, Accel: g.Accel, VmmReason: g.VMMReason, Jailed: g.Jailed, JailReason: g.JailReason,
			Pid: int32(g.PID()), Booted: timestamppb.New(g.Boot.Time), ColdReason: g.Boot.ColdReason, Timings: g.timings,
		}
	case s.kept != nil:
		info.State = pb.State_STATE_PAUSED
	default:
		// The lock keeps a new guest from mounting the disk meanwhile, which would look like a crash.
		info.State, info.Crash = pb.State_STATE_ASLEEP, s.dir.Crash()
	}
	s.mu.Unlock()
	info.Usage = describeUsage(usage, s.dir)
	stored, err := s.dir.Load()
	if g == nil {
		err = cmp.Or(err, s.dir.CheckDisk())
	}
	if err != nil {
		return err
	}
	info.Spec, info.ImageDigest = specOf(stored), stored.ImageDigest
	info.Created, info.Revision = timestamppb.New(stored.Created), stored.Revision
	return nil
}
