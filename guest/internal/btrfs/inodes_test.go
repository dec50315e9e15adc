//go:build linux

package btrfs

import (
	"fmt"
	"slices"
	"testing"
)

func ref(name string) []byte {
	return append(le.AppendUint16(make([]byte, 8), uint16(len(name))), name...)
}

func TestParseNames(t *testing.T) {
	for _, test := range []struct {
		kind uint8
		item []byte
		want string
	}{
		{inodeRef, slices.Concat(ref("a"), ref("bc")), "[7/a 7/bc] <nil>"},
		{inodeExtraRef, slices.Concat(le.AppendUint64(nil, 300), ref("a"), le.AppendUint64(nil, 301), ref("b")), "[300/a 301/b] <nil>"},
		{inodeRef, ref("abc")[:12], "[] " + errMalformed.Error()},
	} {
		var names []string
		err := parseNames(itemKey{kind: test.kind, offset: 7}, test.item, func(dir uint64, name string) error {
			names = append(names, fmt.Sprint(dir, "/", name))
			return nil
		})
		if got := fmt.Sprint(names, err); got != test.want {
			t.Errorf("%x gives %s, want %s", test.item, got, test.want)
		}
	}
}

func FuzzParseItems(f *testing.F) {
	f.Add(uint8(inodeRef), ref("name"))
	f.Add(uint8(inodeExtraRef), make([]byte, 160))
	f.Fuzz(func(t *testing.T, kind uint8, item []byte) {
		key, size := itemKey{id: 300, kind: kind}, 0
		_ = parseNames(key, item, func(_ uint64, name string) error { size += len(name); return nil })
		if size > len(item) {
			t.Errorf("%d bytes have given names of %d", len(item), size)
		}
		if inode, err := parseInode(key, item); err == nil && inode.Number != key.id {
			t.Errorf("the inode is %+v", inode)
		}
		if extent, err := parseExtent(key, item); err == nil && extent.Start != 0 {
			t.Errorf("the extent is %+v", extent)
		}
	})
}
