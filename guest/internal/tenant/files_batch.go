//go:build linux

package tenant

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// errPassOver is the error of a step that a batch leaves to an operation of its own.
var errPassOver = errors.New("the step does not suit a batch")

// batch answers each piece of steps with a piece of results.
func (s *fileServer) batch() error {
	if s.results == nil {
		s.results, s.scratch = make([]byte, 0, wire.MaxWrite), make([]byte, wire.MaxRead+1)
	}
	for {
		steps, err := wire.ReadData(s.control, s.buffer)
		if err != nil || steps == nil {
			return err
		}
		results := s.results
		for len(steps) > 0 {
			var step wire.BatchStep
			if step, steps, err = wire.CutBatchStep(steps); err != nil {
				return err
			}
			result, err := s.takeStep(&step)
			// The last quarter of a piece is room enough for every result that has no data.
			if result.Done = err == nil && len(results)+len(result.Data) <= wire.MaxWrite*3/4; !result.Done {
				result.Data = nil
			}
			results = result.Append(results)
		}
		if err := wire.WriteData(s.control, results); err != nil {
			return err
		}
	}
}

// takeStep performs one step. The result's data is valid until the next step.
func (s *fileServer) takeStep(step *wire.BatchStep) (result wire.BatchResult, err error) {
	r := &wire.FileRequest{
		Path: string(step.Path), Flags: wire.NoSync | wire.NoUmask | wire.SetTime, Mode: step.Mode, Seconds: step.Seconds, Nanos: step.Nanos,
	}
	r.StartAt(s.dir)
	switch step.Kind {
	case wire.BatchRead:
		result.Data, err = readWhole(r.Path, s.scratch[:step.Size+1])
	case wire.BatchReadLink:
		var size int
		size, err = unix.Readlink(r.Path, s.scratch)
		result.Data = s.scratch[:max(size, 0)]
	case wire.BatchList:
		result.Data, err = listWhole(r.Path)
	case wire.BatchWrite:
		err = writeWhole(r, step.Data)
	case wire.BatchSymlink:
		r.Op, r.Other = wire.FileReplaceSymlink, string(step.Data)
		err = change(r)
	case wire.BatchMkdir:
		result.ExistingMode, err = ensureDir(r)
	case wire.BatchChmod:
		r.Op = wire.FileChmod
		err = change(r)
	default:
		err = errPassOver
	}
	return result, err
}

// readWhole returns the contents of a file, if they are one byte short of filling buffer.
// A file of any other size has changed since it was listed, or is generated as it is read.
func readWhole(path string, buffer []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	size, err := unix.Read(fd, buffer)
	if err != nil || size != len(buffer)-1 {
		return nil, errPassOver
	}
	return buffer[:size], nil
}

// listWhole describes all the entries of a directory, if that takes no more than a small file.
func listWhole(path string) ([]byte, error) {
	var fields []string
	size := 0
	err := forEachEntry(path, func(info wire.FileInfo) error {
		field := info.Field()
		if size += len(field); size > wire.MaxRead {
			return errPassOver
		}
		fields = append(fields, field)
		return nil
	})
	return []byte(wire.Pack(fields)), err
}

// writeWhole creates or replaces a regular file.
func writeWhole(r *wire.FileRequest, data []byte) error {
	f, err := openReplacement(r.Path, uint32(r.Mode))
	if err != nil {
		return err
	}
	defer f.discard()
	if err := f.writeSparse(data); err != nil {
		return err
	}
	return f.commit(r)
}

// ensureDir makes a directory. If there is one already, it returns that directory's mode.
func ensureDir(r *wire.FileRequest) (existingMode int64, err error) {
	r.Op = wire.FileMkdir
	if err := change(r); !errors.Is(err, unix.EEXIST) {
		return 0, err
	}
	info, err := statAt(unix.AT_FDCWD, r.Path, 0)
	if err != nil || info.Mode&unix.S_IFMT != unix.S_IFDIR {
		return 0, errPassOver
	}
	return info.Mode, nil
}
