package rootfs

import (
	"archive/tar"
	"io"
	"strings"
	"testing"
)

func TestRenamingAgent(t *testing.T) {
	type file struct{ name, text string }
	for given, want := range map[file]file{
		{"./etc/passwd", "agents:x:9:9::/:\nagent:x:1000:1000::/home/agent:/bin/bash\n"}: {"./etc/passwd", "agents:x:9:9::/:\nuser:x:1000:1000::/home/user:/bin/bash\n"},

		{"./etc/gshadow-", "agent:!::\n"}:          {"./etc/gshadow-", "user:!::\n"},
		{"./etc/sudoers.d/agent", "agent ALL"}:     {"/etc/sudoers.d/user", "user ALL"},
		{"./home/agent/", ""}:                      {"/home/user", ""},
		{"./home/agent/.profile", "ssh-agent"}:     {"/home/user/.profile", "ssh-agent"},
		{"./usr/share/nodejs/agent/a.js", "agent"}: {"./usr/share/nodejs/agent/a.js", "agent"},
		{"./home/agent/.bash_logout", "clear"}:     {},
	} {
		var got file
		add := renamingAgent("user", func(h *tar.Header, content io.Reader) error {
			text, err := io.ReadAll(content)
			if h.Size != int64(len(text)) {
				t.Errorf("%s has %d bytes, but its header says %d", h.Name, len(text), h.Size)
			}
			got = file{h.Name, string(text)}
			return err
		})
		err := add(&tar.Header{Name: given.name, Size: int64(len(given.text))}, strings.NewReader(given.text))
		if err != nil || got != want {
			t.Errorf("%q became %q (%v), want %q", given, got, err, want)
		}
	}
}
