package envd

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

const (
	// maxList is the limit of a list in a response, in bytes of JSON. The guest chooses what is in it.
	maxList = 32 << 20
	// stallLimit is how long a client may keep a list or a file's transfer waiting.
	stallLimit = 5 * time.Minute
)

// A list is a JSON array whose size has a limit.
type list struct {
	items []json.RawMessage
	size  int
}

func (l *list) add(item any) error {
	text, err := l.reserve(item)
	if err == nil {
		l.items = append(l.items, text)
	}
	return err
}

// reserve encodes an item and counts its size, for a caller that appends it later.
func (l *list) reserve(item any) (json.RawMessage, error) {
	text, err := json.Marshal(item)
	if l.size += len(text); l.size > maxList {
		return nil, wire.Errorf(http.StatusBadRequest, "the list would take over %d MiB; ask for less, or run a command such as find or ps", maxList>>20)
	}
	return text, err
}

// as returns a response that has the list as its only field.
func (l *list) as(field string) listResponse { return listResponse{field: l.items} }

type listResponse map[string][]json.RawMessage

// oneAtATime lets each sandbox have only one list in the daemon's memory.
func oneAtATime(serve func(http.ResponseWriter, request)) func(http.ResponseWriter, request) {
	return func(w http.ResponseWriter, r request) {
		r.State.listing.Lock()
		defer r.State.listing.Unlock()
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(stallLimit)) // if this fails, so does the write
		serve(w, r)
	}
}
