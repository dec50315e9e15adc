package imagebuild

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var (
	someToken  = "waxvm_" + strings.Repeat("1f", 20)
	blankToken = "waxvm_" + strings.Repeat("0", 40)
)

// A token is found wherever the buffer's ends fall, and nothing else changes.
func FuzzCopyBlanked(f *testing.F) {
	for size := range uint8(100) {
		f.Add([]byte("waxvm_1f waxvm_"+someToken+"a"+someToken+someToken[:45]+"g"+blankToken), size)
	}
	shape := regexp.MustCompile("waxvm_[0-9a-f]{40}")
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		want := shape.ReplaceAllLiteral(data, []byte(blankToken))
		var got bytes.Buffer
		hadToken, err := copyBlanked(&got, iotest.HalfReader(bytes.NewReader(data)), make([]byte, tokenLength+1+int(size)))
		if err != nil || !bytes.Equal(got.Bytes(), want) || hadToken == bytes.Equal(data, want) {
			t.Errorf("%q became %q, with %t and %v", data, &got, hadToken, err)
		}
	})
}

func tarWithToken(t *testing.T, token string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range []*tar.Header{
		{Name: "plain"},
		{Name: "named-" + token},
		{Name: "link", Typeflag: tar.TypeSymlink, Linkname: token},
		{Name: "attribute", PAXRecords: map[string]string{"SCHILY.xattr.user.key": token}},
		{Name: "contents", Size: int64(len(token))},
	} {
		header.Format = tar.FormatPAX
		if err := w.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(w, token[:header.Size]) // Close reports a failure
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestCopyWithoutTokens(t *testing.T) {
	var got bytes.Buffer
	var names []string
	err := copyWithoutTokens(&got, bytes.NewReader(tarWithToken(t, someToken)), func(name string) { names = append(names, name) })
	if err != nil || !bytes.Equal(got.Bytes(), tarWithToken(t, blankToken)) {
		t.Errorf("got %v and %q", err, bytes.ReplaceAll(got.Bytes(), []byte{0}, nil))
	}
	if want := []string{"named-" + blankToken, "link", "attribute", "contents"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}

func TestCopyWithoutTokensReportsALateFailure(t *testing.T) {
	failure := errors.New("the guest has failed")
	in := io.MultiReader(bytes.NewReader(tarWithToken(t, someToken)), iotest.ErrReader(failure))
	if err := copyWithoutTokens(io.Discard, in, func(string) {}); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}
