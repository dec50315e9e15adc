package rootfs

import (
	"archive/tar"
	"bytes"
	"io"
	"path"
	"regexp"
)

var (
	// agentPaths matches the paths that are named after agent.
	agentPaths = regexp.MustCompile(`^/(home|etc/sudoers\.d)/agent(/|$)`)
	// accountFiles matches the files whose text names agent, and their backups.
	accountFiles = regexp.MustCompile(`^/etc/((passwd|group|g?shadow|sub[ug]id)-?|sudoers\.d/agent)$`)
	agentWord    = regexp.MustCompile(`\bagent\b`)
)

// renamingAgent returns a function that passes the entries of stock/base's tar to add. It gives agent's account,
// group, home directory and rule for sudo another name.
//
// It also drops agent's .bash_logout, which would try to clear the console whenever a login shell runs exit.
func renamingAgent(user string, add addFunc) addFunc {
	return func(h *tar.Header, content io.Reader) error {
		name := path.Clean("/" + h.Name)
		if name == "/home/agent/.bash_logout" {
			return nil
		}
		if agentPaths.MatchString(name) {
			h.Name = agentWord.ReplaceAllLiteralString(name, user)
		}
		if !accountFiles.MatchString(name) {
			return add(h, content)
		}
		text, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		text = agentWord.ReplaceAllLiteral(text, []byte(user))
		h.Size = int64(len(text))
		return add(h, bytes.NewReader(text))
	}
}
