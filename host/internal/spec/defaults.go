//go:build linux

package spec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The limits of a session's defaults, and of its harness's, in bytes.
const (
	maxEnv  = 128<<10 - 1 // all the variables together
	maxUser = 255
)

// checkDefaults returns the stored form of the session's defaults, and of its harness's.
func checkDefaults(spec *pb.Spec) (session, harness state.Defaults, err error) {
	session, err = cleanDefaults(state.Defaults{Env: spec.GetEnv(), User: spec.GetUser(), Dir: spec.GetDir()}, spec.GetSecrets())
	if err != nil {
		return session, harness, err
	}
	harness, err = cleanDefaults(state.Defaults{Env: spec.GetHarnessEnv(), User: spec.GetHarnessUser(), Dir: spec.GetHarnessDir()}, spec.GetSecrets())
	if err != nil {
		err = fmt.Errorf("the harness: %w", err)
	}
	return session, harness, err
}

func cleanDefaults(d state.Defaults, secrets []*pb.Secret) (state.Defaults, error) {
	size := 0
	for _, entry := range d.Env {
		size += len(entry) + 1
		name, _, hasValue := strings.Cut(entry, "=")
		switch {
		case name == "" || !hasValue || strings.Contains(entry, "\x00"):
			return d, errkind.Invalid.Errorf("the variable %.40q is not NAME=value, or holds a NUL byte", name)
		case size > maxEnv:
			return d, errkind.Invalid.Errorf("the variables take 128 KiB or more; put long values in files")
		case slices.ContainsFunc(secrets, func(s *pb.Secret) bool { return s.GetName() == name && !s.GetNoEnv() }):
			return d, errkind.Invalid.Errorf("the variable %.40q would hide the token of the secret with that name; remove one of them", name)
		}
	}
	if len(d.User) > maxUser || strings.Contains(d.User, "\x00") {
		return d, errkind.Invalid.Errorf("%.40q can't be a user: give USER or USER:GROUP, in at most %d bytes", d.User, maxUser)
	}
	if d.Dir == "" {
		return d, nil
	}
	if !path.IsAbs(d.Dir) || len(d.Dir) > protocol.MaxPath || strings.Contains(d.Dir, "\x00") {
		return d, errkind.Invalid.Errorf("%.80q can't be the default directory: give an absolute path in the guest, such as /work", d.Dir)
	}
	d.Dir = path.Clean(d.Dir)
	return d, nil
}
