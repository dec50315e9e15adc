// Package report defines what --json prints. Scripts rely on the JSON names, which docs/cli.md lists,
// so they must not change. An empty list or map is printed as [] or {}, not as null.
package report

import (
	"encoding/json"
	"io"
)

// Print writes a value to w as one line of JSON.
func Print(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// List converts each item to its report. The result is never nil.
func List[T, R any](items []T, convert func(T) R) []R {
	reports := make([]R, len(items))
	for i, item := range items {
		reports[i] = convert(item)
	}
	return reports
}

func nonNil(list []string) []string { return append([]string{}, list...) }

func nonNilMap(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}
