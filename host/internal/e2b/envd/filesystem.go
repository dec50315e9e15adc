package envd

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

const (
	// metadataPrefix starts the names of the extended attributes that hold a file's metadata.
	metadataPrefix = "user.e2b."
	maxDepth       = 256 // of a listing
)

// An entry describes a file.
type entry struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Type          string            `json:"type,omitempty"` // of a link's target, if that exists
	Size          int64             `json:"size"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

var fileTypes = map[fs.FileMode]string{0: "FILE_TYPE_FILE", fs.ModeDir: "FILE_TYPE_DIRECTORY", fs.ModeSymlink: "FILE_TYPE_SYMLINK"}

func entryOf(name string, file host.FileDetails) entry {
	e := entry{
		Name: path.Base(name), Path: name, Type: fileTypes[file.Mode().Type()], Size: file.Size(),
		Mode: file.Mode().Perm(), Permissions: file.Mode().String(), Owner: file.Owner, Group: file.Group,
		ModifiedTime: file.ModTime().UTC(), Metadata: metadataOf(file),
	}
	if year := e.ModifiedTime.Year(); year < 1 || year > 9999 { // JSON has no such time
		e.ModifiedTime = time.Unix(0, 0).UTC()
	}
	if file.Mode().Type() == fs.ModeSymlink {
		e.IsSymlink, e.Type, e.SymlinkTarget = true, fileTypes[file.TargetMode.Type()], file.Target
		if !path.IsAbs(file.Target) {
			e.SymlinkTarget = path.Join(path.Dir(name), file.Target)
		}
	}
	return e
}

func metadataOf(file host.FileDetails) map[string]string {
	metadata := map[string]string{}
	for attribute, value := range file.Xattrs {
		if key, ok := strings.CutPrefix(attribute, metadataPrefix); ok {
			metadata[key] = value
		}
	}
	return metadata
}

type pathRequest struct{ Path string }

type entryResponse struct {
	Entry *entry `json:"entry,omitempty"`
}

// describe describes the file at an absolute path.
func (r request) describe(name string) (entryResponse, error) {
	file, err := r.files().Inspect(r.Context(), name)
	if errors.Is(err, syscall.ENOTDIR) {
		return entryResponse{}, wire.Errorf(http.StatusNotFound, "%v", err)
	} else if err != nil {
		return entryResponse{}, err
	}
	return entryResponse{new(entryOf(name, file))}, nil
}

func stat(r request, in pathRequest) (entryResponse, error) {
	name, err := r.resolve(in.Path)
	if err != nil {
		return entryResponse{}, err
	}
	return r.describe(name)
}

type listRequest struct {
	Path  string
	Depth uint32
}

func listDir(r request, in listRequest) (listResponse, error) {
	var all list
	dir, err := r.resolve(in.Path)
	if err == nil {
		err = r.walk(&all, dir, 1, max(in.Depth, 1))
	}
	return all.as("entries"), err
}

// walk lists a directory's entries, each followed by its own. It follows no link below the first directory.
func (r request) walk(all *list, dir string, level, depth uint32) error {
	if level > maxDepth {
		return wire.Errorf(http.StatusBadRequest, "a listing can have %d levels; ask for less depth, or run find", maxDepth)
	}
	files, err := r.files().InspectDir(r.Context(), dir)
	if err != nil && (level == 1 || !errors.Is(err, syscall.ENOENT)) { // a directory below may just have been removed
		return err
	}
	texts := make([]json.RawMessage, len(files))
	for i, file := range files { // the whole directory counts against the limit before any below it is read
		if texts[i], err = all.reserve(entryOf(path.Join(dir, file.Name()), file)); err != nil {
			return err
		}
	}
	for i, file := range files {
		all.items = append(all.items, texts[i])
		if file.IsDir() && level < depth {
			if err := r.walk(all, path.Join(dir, file.Name()), level+1, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeDir makes any missing parents too. It fails if the directory exists, which the SDKs report as false.
func makeDir(r request, in pathRequest) (entryResponse, error) {
	name, err := r.resolve(in.Path)
	if err == nil {
		err = r.withParents(name, func() error { return r.files().Mkdir(r.Context(), name, 0o755) })
	}
	if errors.Is(err, fs.ErrExist) {
		if file, _ := r.files().Stat(r.Context(), name); file == nil || !file.IsDir() {
			err = wire.Errorf(http.StatusBadRequest, "%s exists, and is not a directory", name)
		}
	}
	if err != nil {
		return entryResponse{}, err
	}
	return r.describe(name)
}

// withParents calls create, and if a directory is missing, makes the parents of name and calls it again.
func (r request) withParents(name string, create func() error) error {
	if err := create(); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	if err := r.files().MkdirAll(r.Context(), path.Dir(name), 0o755); err != nil {
		return err
	}
	return create()
}

func move(r request, in struct{ Source, Destination string }) (entryResponse, error) {
	from, err := r.resolve(in.Source)
	if err != nil {
		return entryResponse{}, err
	}
	to, err := r.resolve(in.Destination)
	if err == nil {
		_, err = r.files().Lstat(r.Context(), from) // or else a missing file would leave new parents behind
	}
	if err == nil {
		err = r.withParents(to, func() error { return r.files().Rename(r.Context(), from, to) })
	}
	if err != nil {
		return entryResponse{}, err
	}
	return r.describe(to)
}

func remove(r request, in pathRequest) (empty, error) {
	if in.Path == "" {
		return empty{}, wire.Errorf(http.StatusBadRequest, "the path to remove is empty; for the user's whole home, give ~")
	}
	name, err := r.resolve(in.Path)
	if err != nil {
		return empty{}, err
	}
	return empty{}, r.files().RemoveAll(r.Context(), name)
}
