//go:build linux

// Package sftpserver serves this process's view of the files over SFTP, version 3.
//
// Package sftp does the work. Where its server differs from OpenSSH's in a way that could lose or expose
// data, corrections.go steps in. It also adds the extension that allows large requests.
package sftpserver

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

const (
	maxPacket = 256 << 10         // the limit of both OpenSSH and package sftp
	maxData   = maxPacket - 4<<10 // in one read or write; a whole number of pages
)

// A server passes requests to package sftp one at a time. Given several, that package would run them in any order.
type server struct {
	toLibrary   io.Writer
	fromLibrary packetReader
	appending   map[string]*os.File // by handle, the files that were opened for appending
}

// Serve answers requests until they end. It returns nil only if what they wrote to the session's disk is stored there.
func Serve(requests io.Reader, responses io.Writer) error {
	// A flush reports only the errors since its descriptor was opened. A user who can't read / gets no flush.
	root, rootErr := os.Open("/")
	if rootErr == nil {
		defer root.Close()
	}
	err := new(server).run(requests, responses)
	if err == nil && rootErr == nil {
		err = os.NewSyscallError("flush the disk", unix.Syncfs(int(root.Fd())))
	}
	if err != nil {
		return fmt.Errorf("sftp: %w", err)
	}
	return nil
}

// run starts the server of package sftp, and answers requests until they end.
func (s *server) run(requests io.Reader, responses io.Writer) error {
	libraryIn, toLibrary := io.Pipe()
	fromLibrary, libraryOut := io.Pipe()
	defer toLibrary.Close()
	library, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{libraryIn, libraryOut}, sftp.WithAllocator(), sftp.WithMaxTxPacket(maxData))
	if err != nil {
		return err
	}
	go func() {
		err := library.Serve()
		libraryIn.CloseWithError(err)
		libraryOut.CloseWithError(err)
	}()
	s.toLibrary, s.fromLibrary.source, s.appending = toLibrary, fromLibrary, map[string]*os.File{}
	return s.answerAll(&packetReader{source: requests}, responses)
}

func (s *server) answerAll(requests *packetReader, responses io.Writer) error {
	for {
		request, err := requests.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		response, err := s.answer(request)
		if errors.Is(err, io.EOF) { // package sftp hangs up on a request that it can't parse
			return fmt.Errorf("a request of type %d is malformed or unknown", request.body()[0])
		} else if err != nil {
			return err
		}
		if _, err := responses.Write(response); err != nil {
			return err
		}
	}
}

// forward returns the response of package sftp, which is valid until the next call.
func (s *server) forward(request packet) (packet, error) {
	if _, err := s.toLibrary.Write(request); err != nil {
		return nil, err
	}
	return s.fromLibrary.next()
}

// A packet is a 32-bit length and a body of that length. The body's first byte is its type.
type packet []byte

func newPacket(body []byte) packet {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func (p packet) body() []byte { return p[4:] }

type packetReader struct {
	source io.Reader
	buffer []byte
}

// next returns a packet that is valid until the next call. The error is io.EOF only between packets.
func (r *packetReader) next() (packet, error) {
	var header [4]byte
	if _, err := io.ReadFull(r.source, header[:]); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length == 0 || length > maxPacket {
		return nil, fmt.Errorf("a packet has %d bytes, and must have 1 to %d", length, maxPacket)
	}
	r.buffer = slices.Grow(append(r.buffer[:0], header[:]...), int(length))[:4+length]
	if _, err := io.ReadFull(r.source, r.buffer[4:]); errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	return r.buffer, nil
}
