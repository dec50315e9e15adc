// Package truststore writes the binary formats in which Java and NSS keep trusted certificates. The tools that
// usually write those formats may be missing from an image.
//
// Every helper links this package, so it reads DER itself. Package crypto/x509 would import net.
package truststore

import (
	"encoding/base64"
	"encoding/pem"
	"errors"
	"slices"
)

// A Certificate is an X.509 certificate, and the parts of it by which NSS finds it. All are DER.
type Certificate struct {
	raw, serial, issuer, subject []byte
}

// Parse reads a PEM certificate.
func Parse(text string) (Certificate, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return Certificate{}, errors.New("the gateway's certificate is not PEM")
	}
	// The signed part starts with the version, serial number, algorithm, issuer, validity and subject.
	fields := children(child(block.Bytes, 0))
	if len(fields) < 6 {
		return Certificate{}, errors.New("the gateway's certificate is malformed")
	}
	return Certificate{raw: block.Bytes, serial: fields[1], issuer: fields[3], subject: fields[5]}, nil
}

// Base64 returns the certificate's DER in base64, on one line.
func (c Certificate) Base64() string { return base64.StdEncoding.EncodeToString(c.raw) }

// These are tags of DER.
const (
	tagOctets   = 0x04
	tagBMP      = 0x1e
	tagSequence = 0x30
	tagSet      = 0x31
	tagExplicit = 0xa0
)

// element encodes a DER element whose contents are the parts, and have under 16 MiB.
func element(tag byte, parts ...[]byte) []byte {
	contents := slices.Concat(parts...)
	n := len(contents)
	if n < 0x80 {
		return slices.Concat([]byte{tag, byte(n)}, contents)
	}
	length := []byte{byte(n >> 16), byte(n >> 8), byte(n)}
	for length[0] == 0 {
		length = length[1:]
	}
	return slices.Concat([]byte{tag, 0x80 | byte(len(length))}, length, contents)
}

// cut returns the contents of the DER element that data starts with, and what follows that element.
func cut(data []byte) (contents, rest []byte, ok bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	size, rest := int(data[1]), data[2:]
	if size >= 0x80 {
		digits := size - 0x80
		if digits == 0 || digits > min(3, len(rest)) {
			return nil, nil, false
		}
		size = 0
		for _, digit := range rest[:digits] {
			size = size<<8 | int(digit)
		}
		rest = rest[digits:]
	}
	if size > len(rest) {
		return nil, nil, false
	}
	return rest[:size], rest[size:], true
}

// children returns the elements that a DER element holds, or nil if it is malformed.
func children(parent []byte) (elements [][]byte) {
	contents, _, _ := cut(parent)
	for len(contents) > 0 {
		_, rest, ok := cut(contents)
		if !ok {
			return nil
		}
		elements, contents = append(elements, contents[:len(contents)-len(rest)]), rest
	}
	return elements
}

// child follows a path of indexes down from a DER element. It returns nil if there is no such element.
func child(parent []byte, path ...int) []byte {
	for _, index := range path {
		elements := children(parent)
		if index >= len(elements) {
			return nil
		}
		parent = elements[index]
	}
	return parent
}
