package truststore

import (
	"bytes"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"slices"
)

// errUnknownFormat means that a file names a CA, and is in no format from which [Remove] can take a certificate.
var errUnknownFormat = errors.New("it is no list of PEM certificates, and no Java trust store with the default password")

// Remove returns a file's contents without the certificates whose subject is only this common name.
// The file can be any text with PEM certificates on lines of their own, or a store that [Certificate.AddToJava] takes.
// Other contents are returned as they are.
func Remove(contents []byte, commonName string) ([]byte, error) {
	const tagPrintable = 0x13
	oidCommonName := []byte("\x06\x03\x55\x04\x03") // 2.5.4.3
	subject := element(tagSequence, element(tagSet, element(tagSequence, oidCommonName, element(tagPrintable, []byte(commonName)))))
	hasSubject := func(der []byte) bool { return bytes.Equal(child(der, 0, 5), subject) }

	var remove func([]byte, func(der []byte) bool) ([]byte, bool)
	switch {
	case bytes.IndexByte(contents, 0) < 0 && !bytes.Contains(contents, subject):
		return removeFromText(contents, hasSubject), nil
	case !bytes.Contains(contents, subject):
		return contents, nil
	case bytes.HasPrefix(contents, []byte(jksHeader)):
		remove = removeFromJKS
	default:
		remove = removeFromPKCS12
	}
	store, ok := remove(contents, hasSubject)
	if !ok {
		store = contents
	}
	if bytes.Contains(store, subject) {
		return store, errUnknownFormat
	}
	return store, nil
}

func removeFromText(text []byte, isUnwanted func(der []byte) bool) []byte {
	begin, end := []byte("-----BEGIN "), []byte("-----END ")
	if !bytes.Contains(text, begin) {
		return text
	}
	kept := make([]byte, 0, len(text))
	blockStart := -1 // in kept
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, begin) {
			blockStart = len(kept)
		}
		kept = append(kept, line...)
		if bytes.HasPrefix(line, end) && blockStart >= 0 {
			if block, _ := pem.Decode(kept[blockStart:]); block != nil && isUnwanted(block.Bytes) {
				kept = kept[:blockStart]
			}
			blockStart = -1
		}
	}
	return kept
}

// removeFromJKS takes only a store of trusted certificates, with no private key.
func removeFromJKS(store []byte, isUnwanted func(der []byte) bool) (_ []byte, ok bool) {
	entries, ok := jksEntries(store)
	if !ok {
		return nil, false
	}
	var kept []byte
	var count uint32
	for len(entries) > 0 {
		der, rest, ok := cutJKSEntry(entries)
		if !ok {
			return nil, false
		}
		if !isUnwanted(der) {
			kept = append(kept, entries[:len(entries)-len(rest)]...)
			count++
		}
		entries = rest
	}
	store = append(binary.BigEndian.AppendUint32([]byte(jksHeader), count), kept...)
	return append(store, jksChecksum(store)...), true
}

// cutJKSEntry returns the certificate of the first entry, and the entries that follow.
func cutJKSEntry(entries []byte) (der, rest []byte, ok bool) {
	rest, ok = bytes.CutPrefix(entries, binary.BigEndian.AppendUint32(nil, jksTrustedEntry))
	take := func(size uint64) (taken []byte) {
		if size > uint64(len(rest)) {
			ok = false
			return nil
		}
		taken, rest = rest[:size], rest[size:]
		return taken
	}
	number := func(size uint64) (n uint64) {
		for _, digit := range take(size) {
			n = n<<8 | uint64(digit)
		}
		return n
	}
	take(number(2)) // the alias
	take(8)         // the date
	take(number(2)) // the certificate's format
	der = take(number(4))
	return der, rest, ok
}

// removeFromPKCS12 also drops each list of bags that this leaves empty.
func removeFromPKCS12(store []byte, isUnwanted func(der []byte) bool) (_ []byte, ok bool) {
	version, lists, ok := pkcs12Lists(store)
	all := children(element(tagSequence, lists))
	if !ok || len(all) == 0 {
		return nil, false
	}
	var kept [][]byte
	for _, list := range all {
		bags := children(child(list, 1, 0, 0))
		wanted := slices.DeleteFunc(slices.Clone(bags), func(bag []byte) bool { return isUnwanted(child(bag, 1, 0, 1, 0, 0)) })
		if len(wanted) == len(bags) {
			kept = append(kept, list)
		} else if len(wanted) > 0 {
			kept = append(kept, typed(oidData, element(tagSequence, wanted...)))
		}
	}
	return pkcs12Store(version, kept...), true
}
