package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path"
	"strings"
)

// devID is the user and group ID of stock:dev's user.
const devID = 1001

// agentToDev turns the text that describes stock/base's user, agent, into the text for dev.
var agentToDev = strings.NewReplacer("agent", "dev", ":1000:1000:", ":1001:1001:", ":1000:", ":1001:")

// withDevUser returns a function that passes the entries of stock/base's tar to add, and adds the user dev as a
// copy of agent. It gives dev the directories in /usr/local, so that pip, npm and make install there without sudo.
func withDevUser(add func(*tar.Header, io.Reader) error) func(*tar.Header, io.Reader) error {
	return func(h *tar.Header, content io.Reader) error {
		name := path.Clean("/" + h.Name)
		isUnder := func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
		switch {
		case name == "/etc/passwd", name == "/etc/shadow", name == "/etc/group", name == "/etc/gshadow",
			name == "/etc/sudoers.d/agent":
			return addWithDevLine(add, h, content)
		case isUnder("/home/agent"):
			var text bytes.Buffer
			if err := add(h, io.TeeReader(content, &text)); err != nil {
				return err
			}
			h.Name, h.Uid, h.Gid = strings.Replace(name, "agent", "dev", 1), devID, devID
			return add(h, &text)
		case isUnder("/usr/local") && h.Typeflag == tar.TypeDir:
			h.Uid, h.Gid = devID, devID
			if name == "/usr/local/lib" { // otherwise root's first "npm install -g" would create this for root alone
				modules := *h
				modules.Name = name + "/node_modules"
				return errors.Join(add(h, content), add(&modules, nil))
			}
		}
		return add(h, content)
	}
}

// addWithDevLine adds a file that has a line for agent, and appends the same line for dev.
func addWithDevLine(add func(*tar.Header, io.Reader) error, h *tar.Header, content io.Reader) error {
	text, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "agent:") || strings.HasPrefix(line, "agent ") {
			text = append(text, agentToDev.Replace(line)...)
		}
	}
	h.Size = int64(len(text))
	return add(h, bytes.NewReader(text))
}
