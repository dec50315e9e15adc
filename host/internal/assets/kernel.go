package assets

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
)

// Arch returns the guests' architecture, named as in GOARCH. It is read from the kernel.
// If the kernel is unusable, Arch returns this machine's architecture.
func (d Dir) Arch() string {
	arch, err := kernelArch(d.Path(Kernel))
	if err != nil {
		return runtime.GOARCH
	}
	return arch
}

// GuestArch returns the Arch of the directory that Find returns, or this machine's architecture if there is none.
func GuestArch(named string) string {
	dir, err := Find(named)
	if err != nil {
		return runtime.GOARCH
	}
	return dir.Arch()
}

func checkKernel(path string) error {
	_, err := kernelArch(path)
	return err
}

func kernelArch(path string) (arch string, err error) {
	err = inspect("kernel", path, func(file *os.File, _ fs.FileInfo) error {
		if isArm64Image(file) {
			arch = "arm64"
			return nil
		}
		arch = "amd64"
		return checkVmlinux(file)
	})
	return arch, err
}

// isArm64Image reports whether a file starts with the header of an arm64 Image. That header has no file length,
// so truncation goes unnoticed.
func isArm64Image(file io.ReaderAt) bool {
	const magic, magicAt = "ARM\x64", 56
	found := make([]byte, len(magic))
	_, err := file.ReadAt(found, magicAt)
	return err == nil && string(found) == magic
}

func checkVmlinux(file io.ReaderAt) error {
	kernel, err := elf.NewFile(file) // reads the section headers, which come last
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("is truncated")
	}
	if err != nil || kernel.Machine != elf.EM_X86_64 {
		return errors.New("is not an uncompressed x86-64 vmlinux or arm64 Image")
	}
	const pvhEntry = "\x12\x00\x00\x00Xen\x00" // a note's type and name
	for _, segment := range kernel.Progs {
		if segment.Type == elf.PT_NOTE {
			if notes, _ := io.ReadAll(io.LimitReader(segment.Open(), 1<<16)); bytes.Contains(notes, []byte(pvhEntry)) {
				return nil
			}
		}
	}
	return errors.New("is not a Linux kernel with CONFIG_PVH")
}
