// Package wire defines the messages, paths and constants that the init shares with the processes that it
// runs in the tenant's namespaces.
//
// A message is a list of strings, called fields. Each field and each message is preceded by its length, as
// four little-endian bytes. A reply starts with "ok" or "failed".
//
// Both ends come from the same boot image, so the format can change freely. It is not protobuf because
// initialising that library would slow each start of waxvm-tenant.
package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"strconv"
)

const (
	maxMessage = 4 << 20
	maxFields  = 128 << 10 // each takes memory, even if it is empty
)

var errMalformed = errors.New("malformed message")

// Write sends fields as one message.
func Write(w io.Writer, fields ...string) error {
	message := frame(fields...)
	if len(message) > maxMessage {
		return errors.New("message is over 4 MiB")
	}
	_, err := w.Write(message)
	return err
}

// frame encodes fields as a message.
func frame(fields ...string) []byte {
	size := packedSize(fields)
	return appendPacked(binary.LittleEndian.AppendUint32(make([]byte, 0, 4+size), uint32(size)), fields)
}

// Read receives one message. A message with fewer than atLeast fields is an error. Read returns io.EOF only
// if the stream ends between messages.
func Read(r io.Reader, atLeast int) ([]string, error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(header[:])
	if size > maxMessage {
		return nil, errMalformed
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, errMalformed
	}
	fields, err := Unpack(string(body))
	if err != nil || len(fields) < atLeast {
		return nil, errMalformed
	}
	return fields, nil
}

// Pack encodes a list of fields as one field.
func Pack(fields []string) string {
	return string(appendPacked(make([]byte, 0, packedSize(fields)), fields))
}

func packedSize(fields []string) (size int) {
	for _, field := range fields {
		size += 4 + len(field)
	}
	return size
}

func appendPacked(packed []byte, fields []string) []byte {
	for _, field := range fields {
		packed = append(binary.LittleEndian.AppendUint32(packed, uint32(len(field))), field...)
	}
	return packed
}

// Unpack undoes Pack.
func Unpack(packed string) ([]string, error) {
	if packed == "" {
		return nil, nil
	}
	fields := make([]string, 0, min(len(packed)/4, 12)) // enough for most messages
	for packed != "" {
		if len(packed) < 4 || len(fields) == maxFields {
			return nil, errMalformed
		}
		size, rest := binary.LittleEndian.Uint32([]byte(packed[:4])), packed[4:]
		if uint64(size) > uint64(len(rest)) {
			return nil, errMalformed
		}
		fields = append(fields, rest[:size])
		packed = rest[size:]
	}
	return fields, nil
}

// A Failure says why a process could not do what the init asked.
type Failure struct {
	Step    string // which part failed: one of the Step constants, or empty
	Path    string // for StepDirectory, the directory
	Errno   int    // zero if no system call failed
	Message string
}

// These are the steps of starting a program that can fail because of what the caller asked for.
const (
	StepUser      = "user"
	StepDirectory = "directory"
	StepProgram   = "program"
)

// StepFork marks the Failure of a start that may work if it is tried again.
const StepFork = "fork"

// StepLimit marks the Failure of a file operation that has reached a limit.
const StepLimit = "limit"

func (f *Failure) Error() string { return f.Message }

// WriteOK reports success, with any results.
func WriteOK(w io.Writer, results ...string) error {
	return Write(w, append([]string{"ok"}, results...)...)
}

// WriteFailure reports f.
func WriteFailure(w io.Writer, f *Failure) error {
	return Write(w, "failed", f.Step, strconv.Itoa(f.Errno), f.Message, f.Path)
}

// ReadReply returns the results that WriteOK sent, of which there must be atLeast or more. If WriteFailure
// was used instead, the error is the *Failure.
func ReadReply(r io.Reader, atLeast int) ([]string, error) {
	fields, err := Read(r, 1)
	switch {
	case err != nil:
		return nil, err
	case fields[0] == "ok" && len(fields) > atLeast:
		return fields[1:], nil
	case fields[0] == "failed" && len(fields) == 5:
		if errno, err := strconv.Atoi(fields[2]); err == nil {
			return nil, &Failure{Step: fields[1], Errno: errno, Message: fields[3], Path: fields[4]}
		}
	}
	return nil, errMalformed
}
