//go:build linux

package tenant

import (
	"errors"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/waxvm/waxvm/guest/internal/keep"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// mover serves one request about the paths that a session keeps when it moves to another image. It has the rights of
// the tenant's root, and sees the tenant's IDs. It stays in the init's mount namespace, where no mount hides a file.
func mover(control *os.File) error {
	debug.SetGCPercent(gcPercent)
	request, err := wire.Read(control, 1)
	if err != nil {
		return err
	}
	var size keep.Size
	switch kind, paths := request[0], request[1:]; kind {
	case wire.RequestMeasure:
		size, err = keep.Measure(wire.StagedRoot, paths)
	case wire.RequestKeep:
		err = keep.Copy(wire.StagedRoot, wire.StagedNewRoot, paths)
	default:
		err = errors.New("unknown request")
	}
	if _, refused := errors.AsType[keep.Refusal](err); refused {
		return toFailure(wire.StepPath, err)
	} else if err != nil {
		return err
	}
	return wire.WriteOK(control, strconv.FormatInt(size.Bytes, 10), strconv.FormatInt(size.Files, 10))
}
