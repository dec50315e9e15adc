package diffstream

import (
	"bytes"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxID is more than the length of any call's ID.
const maxID = 4096

func malformed(format string, args ...any) error {
	return fmt.Errorf("the guest sent a malformed diff, with %s", fmt.Sprintf(format, args...))
}

func checkSpan(span *pb.DiffSpan, request *pb.DiffRequest) error {
	id, dir := span.GetId(), string(span.GetDir())
	switch {
	case span == nil:
		return malformed("no span")
	case len(id) > maxID || len(request.GetId()) > 0 && !bytes.Equal(id, request.GetId()):
		return malformed("the ID %.80q", id)
	case !path.IsAbs(dir) || path.Clean(dir) != dir || !fitsLinux(dir):
		return malformed("the directory %.80q", dir)
	}
	return nil
}

func checkDifference(d *pb.Difference, wantContents bool) error {
	before, after := d.GetOld(), d.GetNew()
	if before == nil && after == nil {
		return malformed("an empty difference")
	}
	for _, v := range []*pb.FileVersion{before, after} {
		if v == nil {
			continue
		}
		if err := checkVersion(v); err != nil {
			return err
		}
	}
	renamed := before != nil && after != nil && !bytes.Equal(before.GetPath(), after.GetPath())
	if renamed && (typeOf(before) != typeOf(after) || string(before.GetPath()) == "." || string(after.GetPath()) == ".") {
		return malformed("an impossible rename to %.80q", Path(d))
	}
	same := isRegular(before) && isRegular(after) && !d.GetContentsDiffer()
	if same && before.GetSize() != after.GetSize() {
		return malformed("two sizes for the same contents of %.80q", Path(d))
	}
	if d.GetContentsFollow() != (wantContents && !same && (isRegular(before) || isRegular(after))) {
		return malformed("missing or unwanted contents for %.80q", Path(d))
	}
	return nil
}

func checkVersion(v *pb.FileVersion) error {
	name, target := string(v.GetPath()), string(v.GetTarget())
	switch {
	case !validPath(name):
		return malformed("the path %.80q", name)
	case v.GetMode() > 0o177777 || typeOf(v) == fs.ModeIrregular:
		return malformed("the mode %#o for %.80q", v.GetMode(), name)
	case v.GetSize() < 0:
		return malformed("a negative size for %.80q", name)
	case (target != "") != (typeOf(v) == fs.ModeSymlink) || !fitsLinux(target):
		return malformed("the target %.80q for %.80q", target, name)
	}
	return nil
}

// validPath is like [fs.ValidPath], but a name in Linux needn't be UTF-8.
func validPath(name string) bool {
	if name == "." {
		return true
	}
	for element := range strings.SplitSeq(name, "/") {
		if element == "" || element == "." || element == ".." {
			return false
		}
	}
	return fitsLinux(name)
}

func fitsLinux(name string) bool {
	return len(name) <= protocol.MaxPath && !strings.Contains(name, "\x00")
}

func typeOf(v *pb.FileVersion) fs.FileMode { return guestfs.FileMode(v.GetMode()).Type() }

func isRegular(v *pb.FileVersion) bool { return v != nil && typeOf(v).IsRegular() }

// comesBefore reports whether a walk of a tree reaches a before b. The walk takes the entries of a directory in order of
// name, and finishes each entry before it starts the next.
func comesBefore(a, b string) bool {
	if a == "." || b == "." {
		return b != "."
	}
	// No name has a NUL, so with it as the separator a directory's contents sort right after the directory.
	return strings.ReplaceAll(a, "/", "\x00") < strings.ReplaceAll(b, "/", "\x00")
}
