//go:build linux

package main

import (
	"encoding/gob"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

var mapperAddress = &net.UnixAddr{Net: "unix", Name: "@treemix"}

// A mappedWrite asks the mapper to map a file, and then to change a byte through one of all its mappings.
type mappedWrite struct {
	Path string
	Seed uint64
}

// writeMapped returns once the mapper has made the write. It starts the mapper if need be.
func writeMapped(w mappedWrite) error {
	if err := ignore(startMapper(), unix.EADDRINUSE); err != nil {
		return err
	}
	conn, err := net.DialUnix("unix", nil, mapperAddress)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := gob.NewEncoder(conn).Encode(w); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err
}

func startMapper() error {
	listener, err := net.ListenUnix("unix", mapperAddress)
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	// All three streams are the socket, so that the mapper needs no /dev/null and holds none of the caller's output.
	cmd := exec.Cmd{Path: "/proc/self/exe", Args: []string{"treemix", "-mapper"}, Stdin: socket, Stdout: socket, Stderr: socket}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

// serveMappings never unmaps a file, and never syncs one.
func serveMappings() error {
	listener, err := net.FileListener(os.Stdin)
	if err != nil {
		return err
	}
	debug.SetPanicOnFault(true)
	var mappings [][]byte
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		var w mappedWrite
		if err := gob.NewDecoder(conn).Decode(&w); err != nil {
			return err
		}
		random := rand.New(rand.NewPCG(w.Seed, 0))
		if len(mappings) == 0 || random.IntN(3) == 0 {
			if mappings, err = appendMapping(mappings, w.Path); err != nil {
				return err
			}
		}
		if len(mappings) > 0 {
			mapping := mappings[random.IntN(len(mappings))]
			increment(&mapping[random.IntN(2)*(len(mapping)-1)]) // so that the same pages are written again and again
		}
		_, err = conn.Write([]byte{0})
		if err := errors.Join(err, conn.Close()); err != nil {
			return err
		}
	}
}

func appendMapping(mappings [][]byte, path string) ([][]byte, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if size == 0 {
		return mappings, err
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return append(mappings, mapping), err
}

// increment does nothing if the byte is now past the end of its file.
func increment(b *byte) {
	defer func() { _ = recover() }()
	*b++
}
