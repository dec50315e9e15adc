//go:build linux

package sftpserver

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"strings"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// These are the packet types and flags of draft-ietf-secsh-filexfer-02 that the corrections need.
const (
	typeInit          = 1
	typeOpen          = 3
	typeClose         = 4
	typeWrite         = 6
	typeRemove        = 13
	typeMkdir         = 14
	typeRmdir         = 15
	typeRealPath      = 16
	typeStatus        = 101
	typeHandle        = 102
	typeExtended      = 200
	typeExtendedReply = 201

	openWrite  = 0x2
	openAppend = 0x4

	attributeSize        = 0x1
	attributeOwner       = 0x2
	attributePermissions = 0x4
)

// A message is how nearly every packet starts.
type message struct {
	Type byte
	ID   uint32
	Name string // a path, a handle or an extension
	Rest []byte `ssh:"rest"`
}

// answer returns the response to a request. Whatever needs no correction goes to package sftp, as does a
// malformed request.
func (s *server) answer(request packet) (packet, error) {
	if request.body()[0] == typeInit {
		return s.greet(request)
	}
	var m message
	if ssh.Unmarshal(request.body(), &m) != nil {
		return s.forward(request)
	}
	switch m.Type {
	case typeOpen:
		return s.open(request, m)
	case typeWrite:
		var write struct {
			Offset uint64
			Data   []byte
			Rest   []byte `ssh:"rest"`
		}
		if file := s.appending[m.Name]; file != nil && ssh.Unmarshal(m.Rest, &write) == nil {
			_, err := file.Write(write.Data)
			return status(m, err), nil
		}
	case typeClose:
		if file := s.appending[m.Name]; file != nil {
			delete(s.appending, m.Name)
			if closeErr := file.Close(); closeErr != nil {
				_, err := s.forward(request)
				return status(m, closeErr), err
			}
		}
	case typeMkdir: // package sftp ignores the permissions
		return status(m, unix.Mkdir(m.Name, directoryMode(m.Rest))), nil
	case typeRemove: // package sftp would remove a directory too
		return status(m, unix.Unlink(m.Name)), nil
	case typeRmdir: // package sftp would remove a file too
		return status(m, unix.Rmdir(m.Name)), nil
	case typeRealPath: // package sftp follows no links
		resolved, err := realPath(m.Name)
		if err != nil {
			return status(m, err), nil
		}
		m.Name = resolved
		request = newPacket(ssh.Marshal(m))
	case typeExtended:
		if m.Name == limitsExtension {
			return limits(m), nil
		}
	}
	return s.forward(request)
}

// limitsExtension lets OpenSSH's clients move maxData bytes in a request, instead of 32 KiB.
const limitsExtension = "limits@openssh.com"

// greet adds limitsExtension to the extensions that package sftp announces.
func (s *server) greet(request packet) (packet, error) {
	response, err := s.forward(request)
	if err != nil {
		return nil, err
	}
	return newPacket(append(response.body(), ssh.Marshal(struct{ Name, Version string }{limitsExtension, "1"})...)), nil
}

func limits(request message) packet {
	return newPacket(ssh.Marshal(struct {
		Type                           byte
		ID                             uint32
		Packet, Read, Write, OpenFiles uint64 // zero means no limit
	}{typeExtendedReply, request.ID, maxPacket, maxData, maxData, 0}))
}

// open opens a file a second time if the client wants to append to it. Package sftp would write at the offset that
// the client sends, and some clients count from 0 when they append.
func (s *server) open(request packet, m message) (packet, error) {
	var open struct {
		Flags      uint32
		Attributes []byte `ssh:"rest"`
	}
	response, err := s.forward(request)
	var opened message
	if err != nil || ssh.Unmarshal(m.Rest, &open) != nil || open.Flags&openAppend == 0 || open.Flags&openWrite == 0 ||
		ssh.Unmarshal(response.body(), &opened) != nil || opened.Type != typeHandle {
		return response, err
	}
	file, openErr := os.OpenFile(m.Name, os.O_WRONLY|os.O_APPEND, 0)
	switch {
	case openErr == nil:
		s.appending[opened.Name] = file
	case errors.Is(openErr, fs.ErrPermission): // the file has just been created read-only, so its offsets do start at 0
	default:
		_, err := s.forward(newPacket(ssh.Marshal(message{Type: typeClose, ID: m.ID, Name: opened.Name})))
		return status(m, openErr), err
	}
	return response, nil
}

// directoryMode returns the permissions that the attributes of a new directory ask for, or else 0777.
func directoryMode(attributes []byte) uint32 {
	if len(attributes) < 4 {
		return 0o777
	}
	flags := binary.BigEndian.Uint32(attributes)
	// The size and the owner come first, and each has 8 bytes if it is there.
	offset := 4 + 8*bits.OnesCount32(flags&(attributeSize|attributeOwner))
	if flags&attributePermissions == 0 || len(attributes) < offset+4 {
		return 0o777
	}
	return binary.BigEndian.Uint32(attributes[offset:]) & 0o7777
}

// realPath returns the absolute path of name, with no links in it. As in OpenSSH, the last element need not exist.
func realPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		dir, err := unix.Getwd()
		if err != nil {
			return "", err
		}
		name = dir + "/" + name // not cleaned, because ".." may follow a link
	}
	resolved, err := filepath.EvalSymlinks(name)
	if errors.Is(err, fs.ErrNotExist) {
		dir, last := filepath.Split(strings.TrimRight(name, "/"))
		resolved, err = filepath.EvalSymlinks(dir)
		resolved = filepath.Join(resolved, last)
	}
	return resolved, err
}

// status returns the response that reports how a request ended.
func status(request message, err error) packet {
	code, text := sftp.ErrSSHFxOk, ""
	if err != nil {
		code, text = sftp.ErrSSHFxFailure, err.Error()
	}
	if errors.Is(err, fs.ErrNotExist) {
		code = sftp.ErrSSHFxNoSuchFile
	} else if errors.Is(err, fs.ErrPermission) {
		code = sftp.ErrSSHFxPermissionDenied
	}
	return newPacket(ssh.Marshal(struct {
		Type           byte
		ID, Code       uint32
		Text, Language string
	}{typeStatus, request.ID, uint32(code), text, ""}))
}
