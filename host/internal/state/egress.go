//go:build linux

package state

import (
	"errors"
	"io/fs"
	"os"
	"slices"
)

// maxAudit is the size at which the audit log is rotated. One older file is kept.
const maxAudit = 1 << 20

// Egress is a session's policy for its outbound connections.
type Egress struct {
	Allow      []string          `json:"allow,omitempty"`
	Secrets    []Secret          `json:"secrets,omitempty"`
	ConnectTo  map[string]string `json:"connect_to,omitempty"`
	UpstreamCA []byte            `json:"upstream_ca,omitempty"`
	EgressNote string            `json:"egress_note,omitempty"`
}

// Secret describes a secret. Its value is stored separately, as a SecretValue.
type Secret struct {
	Name    string   `json:"name"`
	Hosts   []string `json:"hosts"`
	NoEnv   bool     `json:"no_env,omitempty"`
	Headers []string `json:"headers,omitempty"`
	Prefix  string   `json:"prefix,omitempty"`
	Stable  bool     `json:"stable,omitempty"`
}

// Secret returns the policy's secret of that name.
func (e Egress) Secret(name string) (_ Secret, ok bool) {
	i := slices.IndexFunc(e.Secrets, func(s Secret) bool { return s.Name == name })
	if i < 0 {
		return Secret{}, false
	}
	return e.Secrets[i], true
}

func (d Dir) auditFile() string { return d.join("audit.log") }

// AppendAudit adds a line to the audit log. Calls must not overlap.
func (d Dir) AppendAudit(line string) error {
	if info, err := d.fs.Stat(d.auditFile()); err == nil && info.Size() >= maxAudit {
		if err := d.fs.Rename(d.auditFile(), d.auditFile()+".1"); err != nil {
			return err
		}
	}
	file, err := d.fs.Open(d.auditFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}

// Audit returns as much of the audit log as is kept.
func (d Dir) Audit() (log []byte, _ error) {
	for _, path := range []string{d.auditFile() + ".1", d.auditFile()} {
		part, err := d.fs.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		log = append(log, part...)
	}
	return log, nil
}
