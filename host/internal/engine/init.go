//go:build linux

package engine

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	noInit      = "none"
	maxInitPath = 255
	// initGrace is how long an init has to shut down. A VM keeps the one that it booted with.
	initGrace = 30 * time.Second
)

func checkInit(program string) error {
	if program == "" || program == noInit || path.IsAbs(program) && len(program) <= maxInitPath && !strings.Contains(program, "\x00") {
		return nil
	}
	return errkind.Invalid.Errorf(
		"%.80q can't be an init: give a path in the image such as /sbin/init, in at most %d bytes, or %s", program, maxInitPath, noInit)
}

// initOf returns a session's init, or nil. Its machine id is the same at each boot, and a copy of the session has another.
func initOf(name string, stored state.Session) *pb.Init {
	if stored.Init == "" || stored.Init == noInit {
		return nil
	}
	id := sha256.Sum256(fmt.Append(nil, name, " ", stored.Created.UnixNano()))
	return &pb.Init{Path: stored.Init, MachineId: fmt.Sprintf("%x", id[:16]), Grace: durationpb.New(initGrace)}
}
