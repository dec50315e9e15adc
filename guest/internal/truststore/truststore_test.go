package truststore

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"testing"
)

func newCertificate(t testing.TB, name string) (text string, _ *x509.Certificate) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	der, err := x509.CreateCertificate(rand.Reader, template, &x509.Certificate{Subject: pkix.Name{CommonName: "issuer"}}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), parsed
}

func TestParse(t *testing.T) {
	text, want := newCertificate(t, "subject")
	serial, _ := asn1.Marshal(want.SerialNumber)
	c, err := Parse(text)
	if err != nil || !bytes.Equal(c.subject, want.RawSubject) || !bytes.Equal(c.issuer, want.RawIssuer) || !bytes.Equal(c.serial, serial) {
		t.Errorf("got %x and %v", c, err)
	}
}

func TestNSSRefusesAHugeCertificate(t *testing.T) {
	text, _ := newCertificate(t, strings.Repeat("x", sqlitePageSize/2))
	c, _ := Parse(text)
	if _, err := c.NSSDatabase(); err == nil {
		t.Error("the rows overflowed their page without an error")
	}
}

// The empty stores. Tests on real guests give the results to Java and NSS.
var (
	emptyJKS    = slices.Concat([]byte(jksHeader+"\x00\x00\x00\x00"), jksChecksum([]byte(jksHeader+"\x00\x00\x00\x00")))
	emptyPKCS12 = [][]byte{{2, 1, 3}, element(tagSequence, oidData, element(tagExplicit, element(tagOctets, element(tagSequence))))}
)

func TestStoresWithPasswordsAreRefused(t *testing.T) {
	text, _ := newCertificate(t, "a")
	c, _ := Parse(text)
	for _, store := range [][]byte{
		slices.Concat(emptyJKS[:len(emptyJKS)-1], []byte{^emptyJKS[len(emptyJKS)-1]}),
		element(tagSequence, emptyPKCS12[0], emptyPKCS12[1], element(tagSequence)),
	} {
		if _, err := c.AddToJava(store); err == nil {
			t.Errorf("%x was changed", store)
		}
	}
}

// A store that takes one certificate takes another, and keeps both.
func FuzzAddToJava(f *testing.F) {
	var certificates []Certificate
	for range 2 {
		text, _ := newCertificate(f, "a")
		c, _ := Parse(text)
		certificates = append(certificates, c)
	}
	for _, store := range [][]byte{emptyJKS, element(tagSequence, emptyPKCS12...)} {
		if _, err := certificates[0].AddToJava(store); err != nil {
			f.Fatal(err)
		}
		f.Add(store)
	}
	f.Fuzz(func(t *testing.T, store []byte) {
		_, _ = Parse(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: store})))
		once, err := certificates[0].AddToJava(store)
		if err != nil {
			return
		}
		twice, err := certificates[1].AddToJava(once)
		again, _ := certificates[0].AddToJava(twice)
		if err != nil || !bytes.Contains(twice, certificates[1].raw) || !bytes.Equal(again, twice) {
			t.Errorf("%x became %x, %v", store, twice, err)
		}
	})
}

// gateway is the name of the CA that the tests remove.
const gateway = "waxvm gateway"

func TestRemoveFromText(t *testing.T) {
	ours, _ := newCertificate(t, gateway)
	older, _ := newCertificate(t, gateway)
	other, _ := newCertificate(t, gateway+" 2")
	for _, test := range []struct{ text, want string }{
		{ours, ""},
		{"# list\n" + other + ours + "-----BEGIN nothing\n" + older + other + "end", "# list\n" + other + "-----BEGIN nothing\n" + other + "end"},
		{strings.ReplaceAll(ours, " CERTIFICATE", " TRUSTED CERTIFICATE"), ""},
		{"a program\x00\n" + ours, "a program\x00\n" + ours},
	} {
		if got, err := Remove([]byte(test.text), gateway); err != nil || string(got) != test.want {
			t.Errorf("%q became %q, %v", test.text, got, err)
		}
	}
}

func TestRemoveReportsAnUnknownFormat(t *testing.T) {
	_, ours := newCertificate(t, gateway)
	if got, err := Remove(ours.Raw, gateway); !errors.Is(err, errUnknownFormat) || !bytes.Equal(got, ours.Raw) {
		t.Errorf("got %x, %v", got, err)
	}
}

// Removing a certificate from a store undoes adding it.
func FuzzRemove(f *testing.F) {
	text, _ := newCertificate(f, gateway)
	ours, _ := Parse(text)
	text, _ = newCertificate(f, "other")
	other, _ := Parse(text)
	for _, empty := range [][]byte{emptyJKS, element(tagSequence, emptyPKCS12...)} {
		store, _ := other.AddToJava(empty)
		both, _ := ours.AddToJava(store)
		if got, err := Remove(both, gateway); err != nil || !bytes.Equal(got, store) {
			f.Fatalf("%x became %x, %v", both, got, err)
		}
		f.Add(store)
		f.Add(both)
	}
	f.Add([]byte(text))
	f.Fuzz(func(t *testing.T, contents []byte) {
		if _, err := Remove(contents, gateway); err != nil || bytes.Contains(contents, ours.subject) {
			return
		}
		added, err := ours.AddToJava(contents)
		if err != nil {
			return
		}
		if removed, err := Remove(added, gateway); err == nil && bytes.Contains(removed, ours.raw) {
			t.Errorf("%x became %x", added, removed)
		}
	})
}
