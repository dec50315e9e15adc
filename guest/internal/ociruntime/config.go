//go:build linux

package ociruntime

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// trustDir is in a container's bundle, so the engine deletes it with the container.
	trustDir = "waxvm-trust"
	// mountPoint is where the container sees trustDir.
	mountPoint = "/dev/waxvm"
	// changesFile is in trustDir, and lists the changes that were made to the container's variables.
	changesFile = "variables.json"
	// maxImageFile is the size of the largest list of certificates that is read from an image.
	maxImageFile = 4 << 20
)

// An object is a JSON object whose fields are passed on as they are, unless they are set.
type object map[string]json.RawMessage

func (o object) set(field string, value any) {
	o[field], _ = json.Marshal(value) // the values here can all be encoded
}

// readJSON decodes a file into each of the values.
func readJSON(name string, values ...any) error {
	text, err := os.ReadFile(name)
	for _, value := range values {
		err = cmp.Or(err, json.Unmarshal(text, value))
	}
	return err
}

func writeJSON(name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(name, text, 0o600)
}

// A container holds what is needed here of the configuration in the OCI runtime specification.
type container struct {
	Root    struct{ Path string }
	Process struct{ Env []string }
	Mounts  []mount
}

type mount struct {
	Source, Destination string
	Options             []string
}

// prepareContainer edits the configuration in a bundle. The authority is a PEM certificate to trust, or is empty.
func prepareContainer(bundle, authority string) error {
	bundle, err := filepath.Abs(bundle)
	if err != nil {
		return err
	}
	var (
		file   = filepath.Join(bundle, "config.json")
		c      container
		config object
		parts  struct {
			Process object
			Mounts  []object
		}
	)
	if err := readJSON(file, &c, &config, &parts); err != nil || parts.Process == nil {
		return err
	}
	for i, m := range c.Mounts {
		if slices.Contains(m.Options, "ro") && filepath.IsAbs(m.Source) {
			parts.Mounts[i].set("options", withSourceFlags(m))
		}
	}
	usedBefore := slices.ContainsFunc(c.Mounts, func(m mount) bool { return m.Destination == mountPoint })
	if authority != "" && !usedBefore {
		if !filepath.IsAbs(c.Root.Path) {
			c.Root.Path = filepath.Join(bundle, c.Root.Path)
		}
		files, changes := trust(authority, c.Process.Env, c.readFile)
		dir := filepath.Join(bundle, trustDir)
		if err := cmp.Or(writeReadable(dir, files), writeJSON(filepath.Join(dir, changesFile), changes)); err != nil {
			return err
		}
		parts.Process.set("env", apply(changes, c.Process.Env))
		parts.Mounts = append(parts.Mounts, readOnlyBind(dir, mountPoint))
	}
	config.set("process", parts.Process)
	config.set("mounts", parts.Mounts)
	return writeJSON(file, config)
}

// withSourceFlags returns the options of a read-only bind mount, with the restrictions that its source has. The seal
// locks those, and runc would try to clear them as it makes the mount read-only.
func withSourceFlags(m mount) []string {
	var source unix.Statfs_t
	_ = unix.Statfs(m.Source, &source) // the runtime reports a missing source
	for flag, option := range map[int64]string{unix.ST_NODEV: "nodev", unix.ST_NOSUID: "nosuid", unix.ST_NOEXEC: "noexec"} {
		if source.Flags&flag != 0 && !slices.Contains(m.Options, option) {
			m.Options = append(m.Options, option)
		}
	}
	return m.Options
}

func readOnlyBind(source, destination string) object {
	m := object{}
	m.set("type", "bind")
	m.set("source", source)
	m.set("destination", destination)
	m.set("options", []string{"bind", "ro", "nodev", "nosuid", "noexec"})
	return m
}

// writeReadable creates a directory of files that every user of the container can read, whatever the engine's umask.
func writeReadable(dir string, files map[string][]byte) error {
	defer unix.Umask(unix.Umask(0o022))
	err := os.MkdirAll(dir, 0o755)
	for name, data := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	return err
}

// trustInProcess gives a further process of a container the variables that its first process got.
func trustInProcess(processFile, bundle string) error {
	var changes []change
	if err := readJSON(filepath.Join(bundle, trustDir, changesFile), &changes); errors.Is(err, fs.ErrNotExist) {
		return nil // the container started while the session had no egress
	} else if err != nil {
		return err
	}
	var (
		process object
		known   struct{ Env []string }
	)
	if err := readJSON(processFile, &process, &known); err != nil || process == nil {
		return err
	}
	process.set("env", apply(changes, known.Env))
	return writeJSON(processFile, process)
}

// readFile returns the contents of the regular file that the container will have at a path, or nil.
// It follows links as the container would, so they can't lead out of it.
func (c container) readFile(name string) []byte {
	root := c.Root.Path
	for _, m := range slices.Backward(c.Mounts) {
		if name == m.Destination && filepath.IsAbs(m.Source) {
			root, name = "/", m.Source
			break
		}
		if rest, isBelow := strings.CutPrefix(name, m.Destination+"/"); isBelow && filepath.IsAbs(m.Source) {
			root, name = m.Source, rest
			break
		}
	}
	dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(dir)
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxImageFile {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(file, maxImageFile)) // what can't be read is not trusted
	return data
}
