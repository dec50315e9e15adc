package report

import (
	"unicode/utf8"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/changetext"
)

// A Diff describes what changed during a call, or since.
type Diff struct {
	CallID
	Dir        string   `json:"dir"`
	DirBase64  []byte   `json:"dir_base64,omitempty"`
	Overlapped bool     `json:"overlapped"`
	Changes    []change `json:"changes"`
}

type change struct {
	Kind           host.ChangeKind `json:"kind"`
	Path           string          `json:"path"`
	Old            *fileVersion    `json:"old"`
	New            *fileVersion    `json:"new"`
	ContentsDiffer bool            `json:"contents_differ"`
	XattrsDiffer   bool            `json:"xattrs_differ"`
}

type fileVersion struct {
	Path         string `json:"path"`
	PathBase64   []byte `json:"path_base64,omitempty"`
	Type         string `json:"type"`
	Mode         string `json:"mode"`
	UID          int    `json:"uid"`
	GID          int    `json:"gid"`
	SizeBytes    int64  `json:"size_bytes"`
	Target       string `json:"target,omitempty"`
	TargetBase64 []byte `json:"target_base64,omitempty"`
}

// NewDiff describes a diff.
func NewDiff(span host.DiffSpan, changes []host.Change) Diff {
	return Diff{
		CallID: NewCallID(span.ID), Dir: span.Dir, DirBase64: unlessUTF8(span.Dir), Overlapped: span.Overlapped,
		Changes: List(changes, func(c host.Change) change {
			return change{c.Kind, c.Path, newFileVersion(c.Old), newFileVersion(c.New), c.ContentsDiffer, c.XattrsDiffer}
		}),
	}
}

func newFileVersion(v *host.FileVersion) *fileVersion {
	if v == nil {
		return nil
	}
	return &fileVersion{
		Path: v.Path, PathBase64: unlessUTF8(v.Path), Type: changetext.Type(v.Mode), Mode: changetext.Permissions(v.Mode),
		UID: v.UID, GID: v.GID, SizeBytes: v.Size, Target: v.Target, TargetBase64: unlessUTF8(v.Target),
	}
}

// unlessUTF8 returns the bytes of a text that a JSON string can't hold exactly, and otherwise nil.
func unlessUTF8(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}
