package e2b

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A summary describes a sandbox in a list.
type summary struct {
	identity
	State      string            `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	DiskSizeMB int64             `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata"`

	// These are always null, since a paused sandbox is kept until it is killed.
	PausedRetentionSeconds *seconds   `json:"pausedRetentionSeconds"`
	ExpiresAt              *time.Time `json:"expiresAt"`
}

const (
	running = "running"
	paused  = "paused"
)

func summaryOf(info host.Info) summary {
	s := summary{
		identity: identityOf(info), State: paused, DiskSizeMB: info.Spec.Disk >> 20, Metadata: maps.Clone(info.Spec.Labels),
		StartedAt: forClient(info.Created), EndAt: forClient(cmp.Or(info.Spec.Deadline, info.Created)),
	}
	delete(s.Metadata, settingsLabel)
	if isRunning(info.Spec) {
		s.State = running
	}
	return s
}

// forClient rounds a time to what JavaScript can hold, so that a client can use it as a filter.
func forClient(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

func describe(r request, b *sandbox, _ struct{}) (reply, error) {
	type lifecycle struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	}
	type networkInfo struct {
		egressRules
		AllowPublicTraffic bool   `json:"allowPublicTraffic"`
		MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	}
	rules := networkOf(b.info.Spec, b.settings)
	return reply{http.StatusOK, struct {
		summary
		Domain              string      `json:"domain"`
		AllowInternetAccess *bool       `json:"allowInternetAccess"`
		Network             networkInfo `json:"network"`
		Lifecycle           lifecycle   `json:"lifecycle"`
	}{
		summaryOf(b.info), r.server.base.Authority(), rules.AllowInternetAccess,
		networkInfo{rules.egressRules, b.Public && r.limits.PublicPreviews, b.MaskHost},
		lifecycle{map[bool]string{false: "kill", true: "pause"}[b.AutoPause], b.AutoResume},
	}}, nil
}

// listRunning is the first version of the list, which has no pages.
func listRunning(r request) (reply, error) {
	found, err := r.findSandboxes(url.Values{"state": {running}, "metadata": r.URL.Query()["metadata"]})
	return reply{http.StatusOK, found}, err
}

func listSandboxes(r request) (reply, error) {
	found, err := r.findSandboxes(r.URL.Query())
	if err != nil {
		return reply{}, err
	}
	return page(r, found, func(s summary) string { return position(s.StartedAt, s.SandboxID) })
}

func (r request) findSandboxes(query url.Values) ([]summary, error) {
	metadata, err := parseMetadata(query.Get("metadata"))
	if err != nil {
		return nil, err
	}
	states := strings.Split(cmp.Or(strings.Join(query["state"], ","), running+","+paused), ",")
	if slices.ContainsFunc(states, func(state string) bool { return state != running && state != paused }) {
		return nil, wire.Errorf(http.StatusBadRequest, "a state is %s or %s", running, paused)
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return nil, wire.Errorf(http.StatusBadRequest, "startedAfter must be a time such as 2027-01-31T12:00:00Z")
	}

	sessions, err := r.host.ListByLabel(r.Context(), metadata)
	found := []summary{}
	for _, info := range sessions {
		if !isSandbox(info) || hasExpired(info.Spec) {
			continue
		}
		r.makeFindable(info)
		s := summaryOf(info)
		if slices.Contains(states, s.State) && !s.StartedAt.Before(after) && templateName(cmp.Or(query.Get("template"), s.TemplateID)) == s.TemplateID {
			found = append(found, s)
		}
	}
	return found, err
}

// makeFindable makes sure that the directory finds a sandbox which a list shows.
func (r request) makeFindable(info host.Info) {
	if r.server.fleet == nil {
		r.server.directory.add(r.project, info) // it may have been damaged when the directory was loaded
	} else if settingsIn(info.Spec).ID != info.ID { // a copy that was never launched has no previews, by which the other nodes would find it
		if session, err := r.host.Session(r.Context(), info.Name); err == nil {
			_, _ = (&sandbox{session: session}).openPorts(r.Context(), r.limits) // if this fails, the next list tries again
		}
	}
}

// parseMetadata reads a filter. It is a query of its own, whose keys and values the SDKs have escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		metadata[key], err = value, cmp.Or(err, keyErr, valueErr)
	}
	if err != nil {
		return nil, wire.Errorf(http.StatusBadRequest, "the filter for metadata is not KEY=VALUE&KEY=VALUE, escaped as in a URL: %.200v", err)
	}
	return metadata, nil
}

// position returns text by which the items of a list sort, from the oldest.
func position(created time.Time, id string) string {
	return fmt.Sprintf("%020d-%s", created.UnixMilli(), id)
}

// page answers with the part of a list that the request asks for. The newest item is first, unless it asks for the other order.
// The token of the next page is the position of this page's last item, so no item is skipped when another is removed.
func page[Item any](r request, items []Item, positionOf func(Item) string) (reply, error) {
	const defaultLimit, maxLimit = "100", 1000
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), defaultLimit))
	sign := map[string]int{"asc": 1, "desc": -1, "": -1}[query.Get("order")]
	if err != nil || limit < 1 || limit > maxLimit || sign == 0 {
		return reply{}, wire.Errorf(http.StatusBadRequest, "a page's limit must be from 1 to %d, and its order asc or desc", maxLimit)
	}
	if last := query.Get("nextToken"); last != "" {
		items = slices.DeleteFunc(items, func(item Item) bool { return sign*strings.Compare(positionOf(item), last) <= 0 })
	}
	slices.SortFunc(items, func(a, b Item) int { return sign * strings.Compare(positionOf(a), positionOf(b)) })
	if len(items) > limit {
		items = items[:limit]
		r.response.Header().Set("X-Next-Token", positionOf(items[limit-1]))
	}
	return reply{http.StatusOK, items}, nil
}
