package reports

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// watch returns the responses that a new watcher gets. The channel is closed when Watch returns.
func watch(t *testing.T, o *Outbox) <-chan *pb.WatchReportsResponse {
	responses := make(chan *pb.WatchReportsResponse, 10)
	go func() {
		defer close(responses)
		_ = o.Watch(t.Context(), func(response *pb.WatchReportsResponse) error {
			responses <- response
			return nil
		})
	}()
	return responses
}

func linesOf(response *pb.WatchReportsResponse) string {
	return string(bytes.Join(response.GetLines(), []byte("|")))
}

func TestEachLineGoesOnceToTheNewestWatcher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o Outbox
		o.Logf("early")
		o.Fail(&pb.Failure{Service: "web"})
		old := watch(t, &o)
		if got := linesOf(<-old); got != "early" {
			t.Errorf("the first watcher got %q", got)
		}
		newest := watch(t, &o)
		if first := <-newest; linesOf(first) != "" || len(first.GetFailures()) != 1 {
			t.Errorf("the second watcher first got %v", first)
		}
		o.Logf("a")
		o.Fail(&pb.Failure{Service: "web"})
		o.Logf("b")
		if got := <-newest; linesOf(got) != "a|b" || got.GetFailures()[0].GetCount() != 2 {
			t.Errorf("the second watcher got %v", got)
		}
		if got, open := <-old; open {
			t.Errorf("the first watcher also got %v", got)
		}

		o.Logf("last")
		o.Clear("web")
		began := time.Now()
		o.Close()
		if got := <-newest; linesOf(got) != "last" || len(got.GetFailures()) > 0 || time.Since(began) > 0 {
			t.Errorf("Close took %v, and sent %v", time.Since(began), got)
		}
	})
}

func TestAFloodKeepsItsNewestLines(t *testing.T) {
	var o Outbox
	for i := range 1000 {
		o.Logf("%1024d", i)
	}
	lines := (<-watch(t, &o)).GetLines()
	if len(lines) != 257 || !bytes.HasPrefix(lines[0], []byte("744 lines were dropped")) || !bytes.HasSuffix(lines[256], []byte(" 999")) {
		t.Errorf("got %d lines, starting with %.40q", len(lines), lines[0])
	}
}

// However the output is cut into pieces, the log gets all of its text, in lines that fit.
func FuzzLines(f *testing.F) {
	f.Add("one\r\n\ntwo", uint8(0))
	f.Add(strings.Repeat("long", 2000)+"\nshort\n", uint8(200))
	f.Fuzz(func(t *testing.T, output string, step uint8) {
		output = output[:min(len(output), 16<<10)]
		lines := Lines{Outbox: new(Outbox), Prefix: "p: "}
		for piece := range slices.Chunk([]byte(output), int(step)+1) {
			lines.Add(piece)
		}
		lines.Flush()
		var logged []byte
		for _, line := range lines.Outbox.lines {
			if bytes.ContainsRune(line, '\n') || len(line) == len("p: ") {
				t.Errorf("a line is %q", line)
			}
			logged = append(logged, line[len("p: "):]...)
		}
		noBreaks := strings.NewReplacer("\r", "", "\n", "")
		if got, want := noBreaks.Replace(string(logged)), noBreaks.Replace(output); got != want {
			t.Errorf("the log has %q, want %q", got, want)
		}
	})
}
