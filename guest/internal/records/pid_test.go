//go:build linux

package records

import (
	"fmt"
	"testing"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestFindByPID(t *testing.T) {
	s := open(t, memoryDir(t))
	for i, pid := range []int32{7, 8, 8, 0} { // an earlier release stored no PID
		r := begin(t, s, fmt.Sprint(i))
		r.Pid = pid
		if err := s.End(r, &pb.Result{}, nil); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		pid   int32
		depth int
		want  string
	}{{8, 4, "2"}, {7, 4, "0"}, {7, 3, ""}, {9, 100, ""}} {
		r, err := s.FindByPID(c.pid, c.depth)
		var got string
		if r != nil {
			got = string(r.GetId())
		}
		if got != c.want || err != nil {
			t.Errorf("PID %d among %d records: got %q and %v, want %q", c.pid, c.depth, got, err, c.want)
		}
	}
}
