//go:build linux

package spec

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// maxKept is how many paths one move can name.
const maxKept = 256

// moveCure is the end of an error about a spec that asks for another image.
const moveCure = "an existing session moves with `waxvm update NAME --image IMAGE --keep PATH`"

// A Move is a valid request to move a session to another image.
type Move struct {
	From, To state.Session // the session's record now, and after the move
	Keep     []string      // clean, absolute and distinct
	// Init is the session's init if the new image doesn't record that one, so that a guest has to look for it.
	Init string
}

// ChangesImage reports whether there is anything to do.
func (m Move) ChangesImage() bool {
	return m.From.Image != m.To.Image || m.From.ImageDigest != m.To.ImageDigest
}

// ForMove validates a move to the image that has a name now, and pins the images of both records.
//
// The session's settings stay, with one exception: an init that came from the old image gives way to the new image's.
// As in any update, the image also fills in what the spec leaves open.
func (r Resolver) ForMove(ctx context.Context, pins *images.Pins, record state.Session, image string, keep [][]byte) (m Move, err error) {
	m.From, m.To = record, record
	if m.Keep, err = checkKept(keep, record.Tools); err != nil {
		return m, err
	}
	if err := cmp.Or(protocol.CheckName("image", image), pins.Digests(record.Digests())); err != nil {
		return m, err
	}
	if m.To.ImageDigest, err = r.pin(ctx, pins, image); err != nil {
		return m, err
	}
	oldImage, oldErr := r.Store.CheckImage(m.From.ImageDigest)
	newImage, newErr := r.Store.CheckImage(m.To.ImageDigest)
	if err := cmp.Or(oldErr, newErr); err != nil {
		return m, err
	}
	m.To.Image = image
	m.To.Revision++
	if record.Init == oldImage.Init {
		m.To.Init = cmp.Or(newImage.Init, record.Init)
	}
	if m.To.Init != newImage.Init && m.To.Init != NoInit {
		m.Init = m.To.Init
	}
	if err := r.ApplyImageDefaults(&m.To); err != nil {
		return m, err
	}
	return m, m.checkKeptStayInSight()
}

// checkKeptStayInSight refuses a move that turns containers on, if their directories would hide any files that it keeps.
func (m Move) checkKeptStayInSight() error {
	if m.From.HasContainers() || !m.To.HasContainers() {
		return nil
	}
	for _, kept := range m.Keep {
		for _, dir := range []string{"/var/lib/docker", "/var/lib/containerd", "/var/lib/containers"} {
			if strings.HasPrefix(kept+"/", dir+"/") || strings.HasPrefix(dir, kept+"/") {
				return errkind.Invalid.Errorf("the new image turns containers on, and their mount at %s would hide what the move keeps there; "+
					"keep less than %.80q, or first choose with --containers or --containers=false", dir, kept)
			}
		}
	}
	return nil
}

func checkKept(keep [][]byte, tools []state.ToolDisk) (paths []string, _ error) {
	if len(keep) == 0 {
		return nil, errkind.Invalid.Errorf("a move replaces every file that it doesn't keep, and this one names no path to keep; " +
			"name some, as with --keep /workspace, or create a new session")
	}
	if len(keep) > maxKept {
		return nil, errkind.Invalid.Errorf("%d paths to keep is over the limit of %d; name the directories that hold them", len(keep), maxKept)
	}
	for _, given := range keep {
		kept := path.Clean(string(given))
		isIn := func(mount string) bool { return strings.HasPrefix(kept+"/", mount+"/") }
		switch {
		case !path.IsAbs(kept) || len(kept) > protocol.MaxPath || strings.Contains(kept, "\x00"):
			return nil, errkind.Invalid.Errorf("can't keep %.80q: give an absolute path such as /workspace, in at most %d bytes", given, protocol.MaxPath)
		case kept == "/":
			return nil, errkind.Invalid.Errorf("keeping / would take nothing from the new image; name the directories that hold the session's own work")
		case slices.ContainsFunc(guestMounts, isIn):
			return nil, errkind.Invalid.Errorf("can't keep %.80q, which each boot makes anew; leave it out", given)
		case slices.ContainsFunc(tools, func(tool state.ToolDisk) bool { return isIn(tool.Path) }):
			return nil, errkind.Invalid.Errorf("%.80q is on a tool disk, which the session has after a move too; leave it out", given)
		}
		paths = append(paths, kept)
	}
	return slices.Compact(slices.Sorted(slices.Values(paths))), nil
}

// NamedImage returns the digest of the image that a new session would get for a name, or "" if it can't tell.
func (r Resolver) NamedImage(name string) string {
	digest := r.Store.Images.Named(name)
	if digest == "" && name == defaultImage {
		base, _ := imagefile.Read(r.Assets.Path(assets.Base))
		return base.Digest
	}
	return digest
}
