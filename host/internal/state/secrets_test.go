//go:build linux

package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
)

func wantSecret(t *testing.T, d Dir, name, want string) {
	t.Helper()
	value, err := d.Secret(name)
	if got := fmt.Sprintf("%s %v", value.Value, value.Hosts); err != nil || got != want {
		t.Errorf("%s is %q (%v), want %q", name, got, err, want)
	}
}

func TestBareValuesKeepTheirHosts(t *testing.T) {
	d, copied := Dir{OS, t.TempDir()}, Dir{OS, t.TempDir()}
	stored, err := (Dir{OS, "testdata/format-1"}).Load()
	stored.Secrets = []Secret{{Name: "KEY", Hosts: []string{"a.test"}}}
	if err := errors.Join(err, d.Save(stored), os.Mkdir(d.secretsDir(), 0o700),
		os.WriteFile(d.bareSecretFile("KEY"), []byte("key"), 0o600), os.WriteFile(d.bareSecretFile("LEFT"), []byte("left"), 0o600)); err != nil {
		t.Fatal(err)
	}
	wantSecret(t, d, "KEY", "key [a.test]")

	stored.Secrets = []Secret{{Name: "KEY", Hosts: []string{"b.test"}}, {Name: "LEFT", Hosts: []string{"b.test"}}, {Name: "UNSET"}}
	if err := errors.Join(copied.CopySecrets(d, stored.Egress), d.BindSecrets(), d.Save(stored), d.PruneSecrets(stored.Egress)); err != nil {
		t.Fatal(err)
	}
	for _, d := range []Dir{d, copied} {
		wantSecret(t, d, "KEY", "key [a.test]")
		wantSecret(t, d, "LEFT", "left []") // a killed update left it behind, so it has no hosts
	}
	if err := d.PruneSecrets(Egress{}); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Secret("KEY"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after pruning: %v", err)
	}
}

func TestDamagedValueIsNotQuoted(t *testing.T) {
	d := Dir{OS, t.TempDir()}
	if err := errors.Join(d.SetSecret("KEY", SecretValue{}), os.WriteFile(d.secretFile("KEY"), []byte("hunter2"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Secret("KEY"); err == nil || !strings.HasSuffix(err.Error(), "give the secret its value again") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
