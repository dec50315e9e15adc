package protocol

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	// KeyPrefix starts every key, so that scanners can find one that has leaked. Lower-case hex digits follow it.
	KeyPrefix = "waxkey_"
	keyDigits = 40

	// E2BKeyPrefix can take the place of KeyPrefix, since E2B's clients refuse a key without it.
	E2BKeyPrefix = "e2b_"
	// SandboxTokenPrefix starts the token with which an E2B client uses one sandbox.
	SandboxTokenPrefix = "waxsb_"

	// KeyScheme comes before the key in KeyHeader.
	KeyScheme = "Bearer "
)

// NewKey returns a random key.
func NewKey() string {
	random := make([]byte, keyDigits/2)
	_, _ = rand.Read(random) // never fails
	return KeyPrefix + hex.EncodeToString(random)
}

// HashKey returns what a host stores of a key. It fails if the text doesn't have the form of a key, and never quotes the text.
func HashKey(key string) (string, error) {
	digits, hasPrefix := strings.CutPrefix(key, KeyPrefix)
	if !hasPrefix {
		digits, hasPrefix = strings.CutPrefix(key, E2BKeyPrefix)
	}
	if !hasPrefix || len(digits) != keyDigits || strings.Trim(digits, "0123456789abcdef") != "" {
		return "", errkind.Unauthenticated.Errorf("the key is malformed: a key is %s and %d hex digits; copy it whole", KeyPrefix, keyDigits)
	}
	sum := sha256.Sum256([]byte(digits))
	return hex.EncodeToString(sum[:]), nil
}
