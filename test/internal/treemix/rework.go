//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// commonNames are few, so that a path often comes back as another file. An image can use the first of them too.
var commonNames = []string{"a", "b", "c", "a.txt", "b.txt", "a-b", ".git", "tab\there", `"quoted" \`, "é 字"}

func (t *tree) rework() error {
	file, anything := t.pick(t.files), t.pick(t.files, t.dirs[1:], t.others)
	dir, common := anything, t.pick(t.dirs)+"/"+t.pick(commonNames)
	if len(t.dirs) > 1 {
		dir = t.pick(t.dirs[1:])
	}
	switch t.IntN(16) {
	case 0:
		return rename(anything, common, 0)
	case 1:
		return rename(dir, common, 0)
	case 2:
		return rename(dir, filepath.Dir(dir)+"/"+t.pick(commonNames), 0)
	case 3:
		return rename(dir, dir+"~", 0)
	case 4:
		return t.renameBack()
	case 5:
		return rename(t.pick([]string{dir, file}), anything, unix.RENAME_EXCHANGE)
	case 6:
		return t.replace(anything)
	case 7:
		return t.replace(common)
	case 8:
		return ignore(os.Link(file, common), unix.EEXIST)
	case 9:
		return ignore(unix.Removexattr(t.pick(t.files, t.dirs), "user.a"), unix.ENODATA)
	case 10, 11:
		return t.editLines(file)
	case 12, 13:
		return t.overwrite(file)
	default:
		return writeMapped(mappedWrite{Path: file, Seed: t.Uint64()})
	}
}

func (t *tree) renameBack() error {
	for _, dir := range slices.Backward(t.dirs) {
		if original, ok := strings.CutSuffix(dir, "~"); ok {
			return rename(dir, original, 0)
		}
	}
	return nil
}

// replace puts a new file of some type in place of whatever is at a path.
func (t *tree) replace(path string) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	switch t.IntN(5) {
	case 0:
		return os.Symlink(t.pick(commonNames), path)
	case 1:
		return os.WriteFile(path, nil, 0o755)
	case 2:
		return os.WriteFile(path, t.lines(t.IntN(40)), 0o644)
	default:
		return errors.Join(os.Mkdir(path, 0o755), os.WriteFile(path+"/"+t.pick(commonNames), t.lines(3), 0o644))
	}
}

// lines returns text, whose last line may have no end.
func (t *tree) lines(count int) (text []byte) {
	for range count {
		text = fmt.Append(text, t.pick([]string{"", "}", "-- x", "++ y", `\ z`, "crlf\r", "space ", fmt.Sprint(t.Uint32())}), "\n")
	}
	return append(text, t.pick([]string{"", "", "", "end"})...)
}

func (t *tree) editLines(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	from := t.IntN(len(lines) + 1)
	lines = slices.Replace(lines, from, min(len(lines), from+t.IntN(4)), t.lines(t.IntN(4)))
	return os.WriteFile(path, bytes.Join(lines, nil), 0o644)
}

// overwrite changes how a part of a file is stored, and perhaps its bytes. It keeps the size.
func (t *tree) overwrite(path string) error {
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	start := t.IntN(len(data))
	part := data[start:min(len(data), start+1+t.IntN(1<<t.IntN(16)))]
	switch t.IntN(5) {
	case 0:
		err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(start), int64(len(part)))
	case 1:
		err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, int64(start), int64(len(part)))
	case 2:
		_, err = file.WriteAt(part, int64(start))
	default:
		part[t.IntN(len(part))]++
		_, err = file.WriteAt(part, int64(start))
	}
	return errors.Join(err, file.Close())
}
