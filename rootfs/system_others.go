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

// On systems other than Linux, drafts have names, and a directory's hard links and extended attributes are not
// read.

func createUnnamed(string) (*os.File, error)       { return nil, errors.ErrUnsupported }
func linkUnnamed(*os.File, string) error           { return errors.ErrUnsupported }
func sharedInode(fs.FileInfo) (inodeID, bool)      { return inodeID{}, false }
func readXattrs(string) (map[string]string, error) { return nil, nil }
func cancelAsGroup(*exec.Cmd)                      {}

func describeFile(w io.Writer, name string, info fs.FileInfo) {
	fmt.Fprintf(w, "%q %v %d %d\n", name, info.Mode(), info.Size(), info.ModTime().UnixNano())
}
