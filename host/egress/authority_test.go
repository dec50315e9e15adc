package egress

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestAuthorityIsMadeOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	certificates := make([][]byte, 8)
	var racers sync.WaitGroup
	for i := range certificates {
		racers.Go(func() { certificates[i] = must(newGateway(Config{}).Authority(dir)) })
	}
	racers.Wait()
	later := newGateway(Config{})
	want := must(later.Authority(dir))
	for _, got := range certificates {
		if !bytes.Equal(got, want) || bytes.Contains(got, []byte("KEY-")) {
			t.Errorf("got the CA %s, want %s", got, want)
		}
	}
	if files := must(os.ReadDir(dir)); len(files) != 1 || must(files[0].Info()).Mode() != 0o600 {
		t.Errorf("the directory holds %v, want one file of mode 0600", files)
	}
	if _, err := later.Authority(t.TempDir()); err == nil {
		t.Error("one gateway served two hosts")
	}
}

func TestDamagedAuthorityIsReported(t *testing.T) {
	generate := func() []byte {
		return must(os.ReadFile(filepath.Join(must(openIssuer(t.TempDir())).dir, authorityFile)))
	}
	encodePEM := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	one, other := generate(), generate()
	keyAt := func(data []byte) int { return bytes.Index(data, []byte("-----BEGIN PRIVATE")) }
	leaf := must(internet().leaf(api))
	for _, data := range []string{
		"",
		string(one[:len(one)-60]),
		string(one[:keyAt(one)]) + string(other[keyAt(other):]),
		string(encodePEM("CERTIFICATE", leaf.Leaf.Raw)) + string(encodePEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)))),
	} {
		path := filepath.Join(t.TempDir(), authorityFile)
		must(0, os.WriteFile(path, []byte(data), 0o600))
		if _, err := newGateway(Config{}).Authority(filepath.Dir(path)); err == nil || !strings.Contains(err.Error(), path+" is damaged") {
			t.Errorf("got %v, want the file named as damaged", err)
		}
		if string(must(os.ReadFile(path))) != data {
			t.Error("the damaged file was replaced")
		}
	}
}

func TestLeaves(t *testing.T) {
	a := must(openIssuer(t.TempDir()))
	trust := x509.NewCertPool()
	trust.AppendCertsFromPEM(a.CertificatePEM())
	for _, name := range []string{api, "under_score", strings.Repeat("long.", 49) + "test"} {
		leaf := must(a.leaf(name)).Leaf
		if _, err := leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: trust, CurrentTime: time.Now().Add(-24 * time.Hour)}); err != nil {
			t.Error(err)
		}
		if len(leaf.SubjectKeyId) == 0 || len(leaf.AuthorityKeyId) == 0 || leaf.IsCA || len(leaf.Subject.CommonName) > 64 {
			t.Errorf("a strict verifier would refuse the certificate of %s", name)
		}
	}
	first := must(a.leaf(api))
	if must(a.leaf(api)) != first {
		t.Error("a good certificate was minted again")
	}
	first.Leaf.NotAfter = time.Now().Add(time.Hour)
	if must(a.leaf(api)) == first {
		t.Error("a certificate was kept to its last hour")
	}
	for i := range maxLeaves {
		must(a.leaf(fmt.Sprint("n", i, ".test")))
	}
	if len(a.leaves) != maxLeaves {
		t.Errorf("%d certificates are kept, want %d", len(a.leaves), maxLeaves)
	}
}
