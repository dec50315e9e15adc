//go:build linux

package state

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
)

const (
	secretFormat = 1
	secretSuffix = ".json"
	seedSuffix   = ".seed"
)

// A SecretValue is a secret's value, with the hosts that it was given for. The value may be sent to no other
// host, whatever the spec says later. The value and the hosts share a file, so no crash or race can separate them.
type SecretValue struct {
	Format int      `json:"format"`
	Hosts  []string `json:"hosts"`
	Value  []byte   `json:"value"`
}

func (d Dir) secretsDir() string { return d.join("secrets") }

func (d Dir) secretFile(name string) string { return filepath.Join(d.secretsDir(), name+secretSuffix) }

// bareSecretFile is where the first release stored a value, without hosts.
func (d Dir) bareSecretFile(name string) string { return filepath.Join(d.secretsDir(), name) }

// Secret returns the stored value of a secret. If there is none, the error is fs.ErrNotExist.
func (d Dir) Secret(name string) (SecretValue, error) {
	// BindSecrets writes the new file before it deletes the bare one, so this order always finds one of them.
	bare, bareErr := d.bareSecret(name)
	text, err := d.fs.ReadFile(d.secretFile(name))
	if errors.Is(err, fs.ErrNotExist) {
		return bare, bareErr
	} else if err != nil {
		return SecretValue{}, err
	}
	var value SecretValue
	if json.Unmarshal(text, &value) != nil || value.Format != secretFormat { // the parser's error could quote the value
		return SecretValue{}, fmt.Errorf("%s is damaged, or from a newer waxvm; give the secret its value again", d.secretFile(name))
	}
	return value, nil
}

// bareSecret reads a value that was stored without hosts. It takes the hosts from the stored spec.
func (d Dir) bareSecret(name string) (SecretValue, error) {
	value, err := d.fs.ReadFile(d.bareSecretFile(name))
	if err != nil {
		return SecretValue{}, err
	}
	stored, err := d.Load()
	secret, _ := stored.Secret(name)
	return SecretValue{Hosts: secret.Hosts, Value: value}, err
}

// SetSecret stores the value of a secret.
func (d Dir) SetSecret(name string, value SecretValue) error {
	value.Format = secretFormat
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := d.writeSecretFile(d.secretFile(name), text); err != nil {
		return err
	}
	return d.fs.RemoveAll(d.bareSecretFile(name))
}

// BindSecrets rewrites each value that was stored without hosts, adding the hosts that the stored spec has for it.
// Call BindSecrets before that spec changes.
func (d Dir) BindSecrets() error {
	entries, err := d.fs.ReadDir(d.secretsDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if name := entry.Name(); !strings.Contains(name, ".") { // a secret's name has no dot, so this is a bare file
			err = errors.Join(err, d.copySecret(d, name))
		}
	}
	return err
}

func (d Dir) seedFile(name string) string { return filepath.Join(d.secretsDir(), name+seedSuffix) }

// Seed returns the random text from which a stable secret's token derives, or "" if none is stored.
func (d Dir) Seed(name string) (string, error) {
	seed, err := d.fs.ReadFile(d.seedFile(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(seed), err
}

// EnsureSeed is like Seed, but stores a new seed if there is none. Calls must not overlap.
func (d Dir) EnsureSeed(name string) (string, error) {
	seed, err := d.Seed(name)
	if seed != "" || err != nil {
		return seed, err
	}
	seed = rand.Text()
	return seed, d.writeSecretFile(d.seedFile(name), []byte(seed))
}

func (d Dir) writeSecretFile(path string, text []byte) error {
	if err := ensureDir(d.fs, d.secretsDir()); err != nil {
		return err
	}
	return errors.Join(d.fs.Replace(path, text), d.fs.Sync(d.path))
}

// CopySecrets stores the values and seeds that another directory has for a policy's secrets. Each value keeps the
// hosts that it is stored with, even if the policy gives its secret other hosts.
func (d Dir) CopySecrets(from Dir, policy Egress) error {
	for _, secret := range policy.Secrets {
		if err := errors.Join(d.copySecret(from, secret.Name), d.copySeed(from, secret)); err != nil {
			return err
		}
	}
	return nil
}

func (d Dir) copySeed(from Dir, secret Secret) error {
	if !secret.Stable {
		return nil
	}
	seed, err := from.Seed(secret.Name)
	if seed == "" || err != nil {
		return err
	}
	return d.writeSecretFile(d.seedFile(secret.Name), []byte(seed))
}

func (d Dir) copySecret(from Dir, name string) error {
	value, err := from.Secret(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return d.SetSecret(name, value)
}

// PruneSecrets deletes the values of the secrets that a policy does not have, and the seeds of all but its
// stable secrets.
func (d Dir) PruneSecrets(policy Egress) error {
	entries, err := d.fs.ReadDir(d.secretsDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		name, isSeed := strings.CutSuffix(entry.Name(), seedSuffix)
		if secret, ok := policy.Secret(strings.TrimSuffix(name, secretSuffix)); !ok || isSeed && !secret.Stable {
			err = errors.Join(err, d.fs.RemoveAll(filepath.Join(d.secretsDir(), entry.Name())))
		}
	}
	return err
}
