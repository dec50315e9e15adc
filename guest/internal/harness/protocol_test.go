//go:build linux

package harness

import (
	"slices"
	"strings"
	"testing"
)

// However stdout is cut into reads, a turn is exactly what comes before its done line.
func FuzzScanner(f *testing.F) {
	f.Add("text\n{\"type\":\"done\",\"id\":\"other\"}\n{\"type\":\"text\",\"id\":\"a\"}\nx {\"type\":\"done\",\"id\":\"a\"}", uint8(1))
	f.Add("{\n\n{}", uint8(7))
	f.Add("{"+strings.Repeat(" ", maxDoneLine)+`"type":"done","id":"a"}`, uint8(255))
	f.Fuzz(func(t *testing.T, turn string, step uint8) {
		scanner := Scanner{ID: "a"}
		turn += "\n"
		for line := range strings.Lines(turn) {
			if _, done := scanner.parseDone([]byte(line)); done && line[0] == '{' && len(line) <= maxDoneLine {
				return // it is two turns
			}
		}
		var got []byte
		for part := range slices.Chunk([]byte(turn+`{"id": "a", "type": "done"}`+"\r\nlater\n"), int(step)+1) {
			output, done := scanner.Scan(part)
			if got = append(got, output...); done != nil {
				if string(got) != turn {
					t.Errorf("got %q, want %q", got, turn)
				}
				return
			}
		}
		t.Error("the turn did not end")
	})
}

func TestDoneLine(t *testing.T) {
	for field, want := range map[string]string{`"x":1`: "", `"error":"why"`: "why", `"error":null`: "", `"error":{"code":1}`: ""} {
		scanner := Scanner{ID: "a"}
		_, done := scanner.Scan([]byte(`{"type":"done","id":"a",` + field + "}\nlater"))
		if done == nil || done.Error != want || string(done.Rest) != "later" {
			t.Errorf("a done line with %s gave %+v, want the error %q", field, done, want)
		}
	}
}
