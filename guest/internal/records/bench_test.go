//go:build linux

package records

import (
	"cmp"
	"crypto/rand"
	"flag"
	"fmt"
	"testing"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var keepRecords = flag.String("keep-records", "", "a `directory` in which BenchmarkRecordCall leaves its records")

// BenchmarkRecordCall records finished calls as a guest does, flushes included. The IDs are random, as a
// model's are. With -keep-records, test/bench uses it to make the records of a session with a long history.
func BenchmarkRecordCall(b *testing.B) {
	store, err := Open(cmp.Or(*keepRecords, b.TempDir()))
	if err != nil {
		b.Fatal(err)
	}
	for i := 0; b.Loop(); i++ {
		output := fmt.Appendln(nil, "the output of call", i)
		r, err := store.Begin([]byte(rand.Text()), &pb.Command{Args: [][]byte{[]byte("printf"), output}})
		if err != nil {
			b.Fatal(err)
		}
		r.Log.Append(output, false)
		if err := store.End(r, &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED, StdoutBytes: int64(len(output))}, nil); err != nil {
			b.Fatal(err)
		}
	}
	if err := store.Close(); err != nil {
		b.Fatal(err)
	}
}
