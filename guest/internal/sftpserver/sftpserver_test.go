//go:build linux

package sftpserver

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns a client of a server that works in a new directory.
func connect(t *testing.T) *sftp.Client {
	t.Chdir(t.TempDir())
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	go func() { serverOut.CloseWithError(new(server).run(serverIn, serverOut)) }()
	client, err := sftp.NewClientPipe(clientIn, clientOut)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func wantFile(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); string(got) != want {
		t.Errorf("%s has %.40q (%v), want %.40q", name, got, err, want)
	}
}

func TestWritesInAnyOrder(t *testing.T) {
	file, err := connect(t).Create("file")
	must(t, err)
	for _, write := range []struct {
		offset int64
		text   string
	}{{6, "ghij"}, {0, "abc"}, {2, "CD"}} {
		_, err := file.WriteAt([]byte(write.text), write.offset)
		must(t, err)
	}
	must(t, errors.Join(file.Truncate(9), file.Close()))
	wantFile(t, "file", "abCD\x00\x00ghi")
}

// This client counts from 0 when it appends.
func TestAppend(t *testing.T) {
	client := connect(t)
	must(t, os.WriteFile("log", []byte("old"), 0o600))
	file, err := client.OpenFile("log", os.O_WRONLY|os.O_APPEND)
	must(t, err)
	_, err = file.Write([]byte("new"))
	must(t, err)
	must(t, os.WriteFile("log", []byte("oldnew, and another writer's"), 0o600))
	_, err = file.Write([]byte("."))
	must(t, errors.Join(err, file.Close()))
	wantFile(t, "log", "oldnew, and another writer's.")

	full, err := client.OpenFile("/dev/full", os.O_WRONLY|os.O_APPEND)
	must(t, err)
	if _, err := full.Write([]byte("lost")); err == nil || !strings.Contains(err.Error(), "no space") {
		t.Errorf("appending to a full device: %v", err)
	}
}

func TestRemovesOnlyTheKindAskedFor(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, errors.Join(os.Mkdir("dir", 0o700), os.WriteFile("file", nil, 0o600)))
	exchange(t, message{Type: typeRmdir, Name: "file"}, message{Type: typeRemove, Name: "dir"})
	if left, _ := os.ReadDir("."); len(left) != 2 {
		t.Errorf("only %v is left", left)
	}
	exchange(t, message{Type: typeRmdir, Name: "dir"}, message{Type: typeRemove, Name: "file"})
	if left, _ := os.ReadDir("."); len(left) != 0 {
		t.Errorf("%v is left", left)
	}
}

// exchange sends requests that the client of package sftp can't.
func exchange(t *testing.T, requests ...message) {
	var input bytes.Buffer
	for _, request := range requests {
		input.Write(newPacket(ssh.Marshal(request)))
	}
	must(t, new(server).run(&input, io.Discard))
}

func TestMkdirKeepsPermissions(t *testing.T) {
	t.Chdir(t.TempDir())
	exchange(t, message{Type: typeMkdir, Name: "private", Rest: ssh.Marshal(struct{ Flags, UID, GID, Permissions uint32 }{
		attributeOwner | attributePermissions, 0o777, 0o777, 0o40700,
	})})
	info, err := os.Stat("private")
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestRealPath(t *testing.T) {
	client := connect(t)
	must(t, errors.Join(os.MkdirAll("a/b", 0o700), os.Symlink("a/b", "link")))
	here, _ := os.Getwd()
	here, _ = filepath.EvalSymlinks(here)
	for name, want := range map[string]string{"": "", ".": "", "link": "/a/b", "link/..": "/a", "link/new/": "/a/b/new", here + "/link": "/a/b"} {
		if got, err := client.RealPath(name); got != here+want {
			t.Errorf("%q is %q (%v), want %q", name, got, err, here+want)
		}
	}
	if _, err := client.RealPath("no/parent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a path without a parent: %v", err)
	}
}

func TestBadPackets(t *testing.T) {
	for input, want := range map[string]string{
		"\x00\x00\x00\x00":         "has 0 bytes",
		"\x7f\x00\x00\x00":         "must have 1 to 262144",
		"\x00\x00\x00\x09":         "unexpected EOF",
		"\x00\x00\x00\x01\x63":     "type 99",
		"\x00\x00\x00\x02\x06\x00": "type 6",
	} {
		if err := new(server).run(strings.NewReader(input), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", input, err, want)
		}
	}
}

// No request is run here, since a request can name any file.
func FuzzPackets(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x08\x00\x00\x00\x04\x00\x00\x01\xc0"))
	f.Fuzz(func(t *testing.T, input []byte) {
		reader := packetReader{source: bytes.NewReader(input)}
		for {
			p, err := reader.next()
			if err != nil {
				if errors.Is(err, io.EOF) != (len(input) == 0) {
					t.Errorf("%v, with %d bytes left", err, len(input))
				}
				return
			}
			if !bytes.HasPrefix(input, newPacket(p.body())) || directoryMode(p.body()) > 0o7777 {
				t.Fatalf("read %q from %q", p, input)
			}
			input = input[len(p):]
		}
	})
}
