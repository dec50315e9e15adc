//go:build linux

package sshlogin

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestMergePaths(t *testing.T) {
	for _, c := range []struct{ call, profile, want string }{
		{"/venv/bin:/usr/bin", "/usr/local/bin:/usr/bin", "/venv/bin:/usr/bin:/usr/local/bin"},
		{"/venv/bin:/usr/bin", "/home/a/bin:/usr/bin", "/home/a/bin:/venv/bin:/usr/bin"},
		{"/venv/bin:/usr/bin", "/venv/bin:/usr/bin", "/venv/bin:/usr/bin"},
		{"/venv/bin", "", "/venv/bin"},
	} {
		if got := mergePaths(c.call, c.profile); got != c.want {
			t.Errorf("mergePaths(%q, %q) = %q, want %q", c.call, c.profile, got, c.want)
		}
	}
}

// someModes erase with Ctrl-H, have no interrupt key, set a speed, turn UTF-8 on and echo off, and then end.
const someModes = "\x03\x00\x00\x00\x08" + "\x01\x00\x00\x00\xff" + "\x80\x00\x00\x96\x00" + "\x2a\x00\x00\x00\x01" + "\x35\x00\x00\x00\x00" + "\x00"

func TestApplyModes(t *testing.T) {
	got := unix.Termios{Lflag: unix.ECHO | unix.ISIG}
	got.Cc[unix.VINTR] = 3
	applyModes(&got, []byte(someModes+"\x00\x00\x00\x00\x35\x00\x00\x00\x01"))
	want := unix.Termios{Iflag: unix.IUTF8, Lflag: unix.ISIG}
	want.Cc[unix.VERASE] = '\b'
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func FuzzApplyModes(f *testing.F) {
	f.Add([]byte(someModes))
	f.Fuzz(func(t *testing.T, modes []byte) {
		var once unix.Termios
		applyModes(&once, modes)
		twice := once
		applyModes(&twice, modes)
		if once != twice || once.Cflag != 0 {
			t.Errorf("got %+v, and then %+v", once, twice)
		}
	})
}
