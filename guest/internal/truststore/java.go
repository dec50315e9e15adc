package truststore

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// AddToJava returns a Java trust store with the certificate in it. The store is in one of the formats that JDKs
// come with: JKS with the default password, or since Java 18, PKCS #12 with no password.
func (c Certificate) AddToJava(store []byte) ([]byte, error) {
	switch {
	case bytes.Contains(store, c.raw):
		return store, nil
	case bytes.HasPrefix(store, []byte(jksHeader)):
		return c.addToJKS(store)
	default:
		return c.addToPKCS12(store)
	}
}

// alias names the certificate in a Java trust store, which may also hold the CA of another gateway.
func (c Certificate) alias() string { return fmt.Sprintf("waxvm-gateway-%.4x", sha1.Sum(c.raw)) }

// A JKS file is this header, a count of entries, the entries, and a checksum.
const jksHeader = "\xfe\xed\xfe\xed\x00\x00\x00\x02"

// jksChecksum covers Java's default password in UTF-16, a phrase that the format prescribes, and the store.
func jksChecksum(store []byte) []byte {
	sum := sha1.Sum(slices.Concat(utf16("changeit"), []byte("Mighty Aphrodite"), store))
	return sum[:]
}

// jksTrustedEntry starts an entry that is a trusted certificate.
const jksTrustedEntry = 2

// jksEntries returns a store's entries, if its checksum is right.
func jksEntries(store []byte) (entries []byte, ok bool) {
	start, end := len(jksHeader)+4, len(store)-sha1.Size
	if end < start || !bytes.Equal(jksChecksum(store[:end]), store[end:]) {
		return nil, false
	}
	return store[start:end], true
}

func (c Certificate) addToJKS(store []byte) ([]byte, error) {
	const created = 0
	if _, ok := jksEntries(store); !ok {
		return nil, errors.New("it is damaged, or has a password of its own")
	}
	be := binary.BigEndian
	appendText := func(to []byte, text string) []byte { return append(be.AppendUint16(to, uint16(len(text))), text...) }

	store = slices.Clone(store[:len(store)-sha1.Size])
	count := store[len(jksHeader):]
	be.PutUint32(count, be.Uint32(count)+1)
	store = appendText(be.AppendUint32(store, jksTrustedEntry), c.alias())
	store = appendText(be.AppendUint64(store, created), "X.509")
	store = append(be.AppendUint32(store, uint32(len(c.raw))), c.raw...)
	return append(store, jksChecksum(store)...), nil
}

// These are object identifiers, in DER.
var (
	oidData         = []byte("\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01")             // 1.2.840.113549.1.7.1
	oidCertBag      = []byte("\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03")     // 1.2.840.113549.1.12.10.1.3
	oidX509         = []byte("\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01")         // 1.2.840.113549.1.9.22.1
	oidFriendlyName = []byte("\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14")             // 1.2.840.113549.1.9.20
	oidJavaTrust    = []byte("\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01") // 2.16.840.1.113894.746875.1.1
	oidAnyUsage     = []byte("\x06\x04\x55\x1d\x25\x00")                                 // 2.5.29.37.0
)

// pkcs12Lists takes apart a store that has no password. RFC 7292 has the format.
func pkcs12Lists(store []byte) (version, lists []byte, ok bool) {
	top := children(store) // the version, the lists of bags, and with a password, a MAC
	lists, _, ok = cut(child(store, 1, 1, 0, 0))
	if !ok || len(top) != 2 || !bytes.Equal(child(store, 1, 0), oidData) {
		return nil, nil, false
	}
	return top[0], lists, true
}

func pkcs12Store(version []byte, lists ...[]byte) []byte {
	return element(tagSequence, version, typed(oidData, element(tagSequence, lists...)))
}

// typed encodes contents with the identifier of their type.
func typed(oid, contents []byte) []byte {
	return element(tagSequence, oid, element(tagExplicit, element(tagOctets, contents)))
}

// addToPKCS12 adds one more list of bags to the store's lists.
func (c Certificate) addToPKCS12(store []byte) ([]byte, error) {
	version, lists, ok := pkcs12Lists(store)
	if !ok {
		return nil, errors.New("it has a password, or an unknown format")
	}
	attribute := func(oid, value []byte) []byte { return element(tagSequence, oid, element(tagSet, value)) }
	bag := element(tagSequence, oidCertBag, element(tagExplicit, typed(oidX509, c.raw)), element(tagSet,
		attribute(oidJavaTrust, oidAnyUsage),
		attribute(oidFriendlyName, element(tagBMP, utf16(c.alias())))))
	return pkcs12Store(version, lists, typed(oidData, element(tagSequence, bag))), nil
}

// utf16 encodes ASCII text as big-endian UTF-16.
func utf16(text string) (encoded []byte) {
	for _, c := range []byte(text) {
		encoded = append(encoded, 0, c)
	}
	return encoded
}
