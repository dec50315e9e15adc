//go:build linux

package egress

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"errors"
)

// javaKeyStore returns a JKS file that trusts one PEM certificate. Every JVM can read that format without a
// password.
func javaKeyStore(certificate []byte) ([]byte, error) {
	const magic, version, entries, trustedEntry, created = 0xfeedfeed, 2, 1, 2, 0
	block, _ := pem.Decode(certificate)
	if block == nil {
		return nil, errors.New("the gateway's certificate is not PEM")
	}
	be := binary.BigEndian
	appendText := func(to []byte, text string) []byte { return append(be.AppendUint16(to, uint16(len(text))), text...) }

	var store []byte
	for _, word := range []uint32{magic, version, entries, trustedEntry} {
		store = be.AppendUint32(store, word)
	}
	store = appendText(be.AppendUint64(appendText(store, "waxvm"), created), "X.509")
	store = append(be.AppendUint32(store, uint32(len(block.Bytes))), block.Bytes...)

	// The checksum covers Java's default password in UTF-16, a phrase that the format prescribes, and the
	// store.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t"+"Mighty Aphrodite"), store...))
	return append(store, sum[:]...), nil
}
