//go:build linux

package fleet

import (
	"maps"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func FuzzCursors(f *testing.F) {
	f.Add(cursors{"a": {Host: "log.1", Next: 7}, "b": {}}.String())
	f.Add("a-single-hosts-cursor")
	f.Add("a=1.%ff&b=x.y&%zz")
	f.Fuzz(func(t *testing.T, text string) {
		parsed := parseCursors(text)
		if again := parseCursors(parsed.String()); !maps.EqualFunc(parsed, again, func(a, b *pb.EventCursor) bool { return proto.Equal(a, b) }) {
			t.Errorf("%v reads back as %v", parsed, again)
		}
		for _, cursor := range parsed {
			if _, err := proto.Marshal(cursor); err != nil {
				t.Errorf("%v can't be sent to its node: %v", cursor, err)
			}
		}
	})
}
