//go:build linux

package main

import (
	"encoding/binary"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/bench/internal/baseline"
)

// buffer is shared by all transfers, since they run one at a time.
var buffer = make([]byte, 1<<20)

// copies returns a handler that reads sizes from a connection, and calls do with each size in bytes.
func copies(do func(conn *os.File, count int)) func(*os.File) {
	return func(conn *os.File) {
		for mib := int64(0); binary.Read(conn, binary.LittleEndian, &mib) == nil; {
			do(conn, int(mib)<<20)
		}
	}
}

func send(conn *os.File, count int) {
	for ; count > 0; count -= len(buffer) {
		write(conn, buffer[:min(count, len(buffer))])
	}
}

func relay(conn *os.File, count int) {
	var fds [2]int
	check(unix.Pipe2(fds[:], unix.O_CLOEXEC))
	r, w := os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe")
	defer r.Close()
	_, err := unix.FcntlInt(r.Fd(), unix.F_SETPIPE_SZ, len(buffer))
	check(err)
	go func() {
		defer w.Close()
		check(run(baseline.WriteCommand(count>>20), w))
	}()
	copyN(conn, r, count)
}

func discard(conn *os.File, count int) {
	copyN(io.Discard, conn, count)
	write(conn, []byte{0})
}

func store(conn *os.File, count int) {
	file, err := os.Create(baseline.Stored)
	check(err)
	copyN(file, conn, count)
	check(file.Sync())
	check(file.Close())
	write(conn, []byte{0})
}

func copyN(to io.Writer, from io.Reader, count int) {
	for count > 0 {
		n, err := from.Read(buffer[:min(count, len(buffer))])
		check(err)
		write(to, buffer[:n])
		count -= n
	}
}

func write(to io.Writer, data []byte) {
	_, err := to.Write(data)
	check(err)
}
