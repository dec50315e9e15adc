package sparse

import (
	"bytes"
	"io"
	"os"
)

// Fill copies source into an empty file, and leaves a hole for each block that has only zeros.
func Fill(file *os.File, source io.Reader) error {
	size, err := io.Copy(&filler{file: file}, source)
	if err != nil {
		return err
	}
	return file.Truncate(size) // in case it ends in a hole
}

type filler struct {
	file *os.File
	size int64
}

func (f *filler) Write(data []byte) (int, error) {
	var zeros [4096]byte
	done := 0 // how much of data is in the file, or in a hole
	writeUpTo := func(end int) error {
		_, err := f.file.WriteAt(data[done:end], f.size+int64(done))
		return err
	}
	var end int
	for start := 0; start < len(data); start = end {
		end = min(len(data), start+len(zeros)-int((f.size+int64(start))%int64(len(zeros))))
		if bytes.HasPrefix(zeros[:], data[start:end]) {
			if err := writeUpTo(start); err != nil {
				return done, err
			}
			done = end
		}
	}
	if err := writeUpTo(len(data)); err != nil {
		return done, err
	}
	f.size += int64(len(data))
	return len(data), nil
}
