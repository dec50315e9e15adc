//go:build linux

package spec

import (
	"path"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// maxTools leaves space for a VM's other devices among Firecracker's 19 interrupt lines.
	maxTools    = 8
	maxToolPath = 255
)

// guestMounts are the init's own mount points. A tool disk may neither cover one nor lie inside one.
var guestMounts = []string{"/proc", "/sys", "/dev", "/run"}

// checkTools returns the stored form of a spec's tool disks. A tool disk keeps its digest only if
// the session has that very image already. Otherwise the digest is empty, for pinImages to fill in.
func checkTools(wanted []*pb.ToolDisk, before []state.ToolDisk) ([]state.ToolDisk, error) {
	if len(wanted) > maxTools {
		return nil, errkind.Invalid.Errorf("%d tool disks is over the limit of %d; put several tools in one image", len(wanted), maxTools)
	}
	var tools []state.ToolDisk
	taken := slices.Clone(guestMounts)
	for _, disk := range wanted {
		tool := state.ToolDisk{Image: disk.GetImage(), Path: path.Clean(disk.GetPath())}
		if err := protocol.CheckName("image", tool.Image); err != nil {
			return nil, err
		}
		if !path.IsAbs(tool.Path) || tool.Path == "/" || len(tool.Path) > maxToolPath || strings.Contains(tool.Path, "\x00") {
			return nil, errkind.Invalid.Errorf("a tool disk can't go at %.80q: name a directory such as /opt/tools, in at most %d bytes", disk.GetPath(), maxToolPath)
		}
		for _, other := range taken {
			if strings.HasPrefix(tool.Path+"/", other+"/") || strings.HasPrefix(other, tool.Path+"/") {
				return nil, errkind.Invalid.Errorf("a tool disk at %q would overlap the mount at %q; give it a directory of its own", tool.Path, other)
			}
		}
		if slices.ContainsFunc(before, func(old state.ToolDisk) bool { return old.Image == tool.Image && old.Digest == disk.GetDigest() }) {
			tool.Digest = disk.GetDigest()
		}
		tools, taken = append(tools, tool), append(taken, tool.Path)
	}
	return tools, nil
}
