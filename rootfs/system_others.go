//go:build !linux

package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
)

// Elsewhere than on Linux, drafts have names, and a directory gives no hard links or attributes.

func createUnlisted(string) (*os.File, error)      { return nil, errors.ErrUnsupported }
func linkUnlisted(*os.File, string) error          { return errors.ErrUnsupported }
func sharedInode(fs.FileInfo) (inodeID, bool)      { return inodeID{}, false }
func readXattrs(string) (map[string]string, error) { return nil, nil }
func cancelAsGroup(*exec.Cmd)                      {}

func describeFile(w io.Writer, name string, info fs.FileInfo) {
	fmt.Fprintf(w, "%q %v %d %d\n", name, info.Mode(), info.Size(), info.ModTime().UnixNano())
}
