//go:build linux

package spec

import (
	"cmp"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// ForRestore returns the record that a session has once it has a snapshot's disk. The caller has pinned the snapshot's image.
//
// The session's settings stay, except for those that describe the disk, and those that came with an image that it leaves.
func (r Resolver) ForRestore(record, snapshot state.Session) (state.Session, error) {
	newImage, err := r.Store.CheckImage(snapshot.ImageDigest)
	if err != nil {
		return record, err
	}
	if record.ImageDigest != snapshot.ImageDigest {
		oldImage, err := r.Store.Images.Check(record.ImageDigest)
		if state.IsTransient(err) { // a session may leave an image that is damaged
			return record, err
		}
		if record.Init == oldImage.Init {
			record.Init = snapshot.Init
		}
		if record.HasContainers() && oldImage.Containers && snapshot.Containers == nil {
			record.Containers = nil
		}
	}
	if init := record.Init; init != "" && init != NoInit && init != snapshot.Init && init != newImage.Init {
		return record, errkind.Invalid.Errorf("the snapshot was made without the session's init, %q, and may lack that program; "+
			"first run `waxvm update NAME --init %s`", init, cmp.Or(snapshot.Init, NoInit))
	}
	record.Revision++
	record.Image, record.ImageDigest, record.Move = snapshot.Image, snapshot.ImageDigest, snapshot.Move
	record.Volume, record.Converted = snapshot.Volume || record.Checkpoints > 0, snapshot.Converted
	record.Disk = max(record.Disk, snapshot.Disk)
	return record, r.ApplyImageDefaults(&record)
}
