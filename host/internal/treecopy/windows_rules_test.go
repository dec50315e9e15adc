//go:build linux

package treecopy

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"testing"
)

func treeWith(t *testing.T, script string) *tree {
	t.Helper()
	dir := dirWith(t, script)
	info, err := os.Stat(dir)
	if err != nil {
		t.Fatal(err)
	}
	found, err := scan(t.Context(), localSource{}, dir, info, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestSkipForWindows(t *testing.T) {
	found := treeWith(t, `mkdir ok .git. && touch 'ok/.a b.c' .git./config 'a\b' '..\x' a:b 'ok/why?' '.. ' && ln -s ok link`)
	found.skipForWindows()
	got := map[string]string{}
	for _, skipped := range found.skipped {
		got[skipped.name] = skipped.reason
	}
	want := map[string]string{
		".git.": SkipName, `a\b`: SkipName, `..\x`: SkipName, "a:b": SkipName, "ok/why?": SkipName, "link": SkipLink,
		".. ": SkipName, //nolint:gocritic // the space is what Windows refuses
	}
	if !maps.Equal(got, want) {
		t.Errorf("skipped %q, want %q", got, want)
	}
	if len(found.dirs) != 2 || len(found.files) != 1 || len(found.links) != 0 {
		t.Errorf("kept %d directories, %d files and %d links, want 2, 1 and 0", len(found.dirs), len(found.files), len(found.links))
	}
}

func TestSkipCaseTwins(t *testing.T) {
	found := treeWith(t, `mkdir A a && touch A/README A/readme A/other a/inside README`)
	found.skipCaseTwins()
	var kept []string
	for _, file := range found.files {
		kept = append(kept, file.name)
	}
	if got, want := fmt.Sprint(kept, found.skipped), fmt.Sprintf("[README A/README A/other] [{a %s} {A/readme %[1]s}]", SkipCase); got != want {
		t.Errorf("kept and skipped %s, want %s", got, want)
	}
}

func TestGuessModes(t *testing.T) {
	found := treeWith(t, `mkdir dir && echo '#!/bin/sh' >script && printf '\177ELF.' >program && echo '# a' >text && touch empty locked
		chmod 666 script program text empty && chmod 444 locked && chmod 555 dir`)
	if err := found.guessModes(t.Context()); err != nil {
		t.Fatal(err)
	}
	got := map[string]fs.FileMode{"dir": found.dirs[1].info.Mode()}
	for _, file := range found.files {
		got[file.name] = file.info.Mode()
	}
	want := map[string]fs.FileMode{"dir": fs.ModeDir | 0o755, "script": 0o755, "program": 0o755, "text": 0o644, "empty": 0o644, "locked": 0o444}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
