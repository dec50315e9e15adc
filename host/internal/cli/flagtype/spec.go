package flagtype

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
)

// OnIdle is the state that an idle session goes to. The user names it by its command, sleep or pause.
type OnIdle host.State

var idleStates = map[string]host.State{"sleep": host.Asleep, "pause": host.Paused}

// Type implements pflag.Value.
func (o *OnIdle) Type() string { return "action" }

// String implements pflag.Value.
func (o *OnIdle) String() string {
	for action, state := range idleStates {
		if state == host.State(*o) {
			return action
		}
	}
	return ""
}

// Set implements pflag.Value.
func (o *OnIdle) Set(text string) error {
	state, ok := idleStates[text]
	if !ok {
		return errors.New("write sleep or pause")
	}
	*o = OnIdle(state)
	return nil
}

// Labels collects one KEY=VALUE from each use of its flag. The map must not be nil.
type Labels map[string]string

// Type implements pflag.Value.
func (l Labels) Type() string { return "label" }

// String implements pflag.Value.
func (l Labels) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return strings.Join(pairs, ", ")
}

// Set implements pflag.Value.
func (l Labels) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("write KEY=VALUE")
	}
	l[key] = value
	return nil
}

// ToolDisks collects one IMAGE:PATH from each use of its flag. [None] empties the list.
type ToolDisks []host.ToolDisk

// Type implements pflag.Value.
func (t *ToolDisks) Type() string { return "tools" }

// String implements pflag.Value.
func (t *ToolDisks) String() string {
	var pairs []string
	for _, tool := range *t {
		pairs = append(pairs, tool.Image+":"+tool.Path)
	}
	return strings.Join(pairs, ", ")
}

// Set implements pflag.Value.
func (t *ToolDisks) Set(text string) error {
	if text == None {
		*t = nil
		return nil
	}
	colon := strings.LastIndex(text, ":/") // a registry reference has colons too
	if colon < 1 {
		return errors.New("write IMAGE:PATH, with an absolute path, as in harness:/opt/harness")
	}
	*t = append(*t, host.ToolDisk{Image: text[:colon], Path: text[colon+1:]})
	return nil
}
