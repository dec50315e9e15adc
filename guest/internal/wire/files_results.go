package wire

import "slices"

// FileDetails adds to a FileInfo. See file.proto for what its fields mean.
type FileDetails struct {
	Owner, Group, Target string
	TargetMode           int64
	Xattrs               []Xattr
}

// An Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// Field encodes d.
func (d FileDetails) Field() string {
	texts := []string{d.Owner, d.Group, d.Target}
	for _, xattr := range d.Xattrs {
		texts = append(texts, xattr.Name, xattr.Value)
	}
	return packNumbers([]*int64{&d.TargetMode}, Pack(texts))
}

// ParseFileDetails undoes Field.
func ParseFileDetails(field string) (d FileDetails, err error) {
	rest, err := unpackNumbers([]*int64{&d.TargetMode}, field)
	if err != nil {
		return d, err
	}
	texts, err := Unpack(rest)
	if err != nil || len(texts) < 3 || len(texts[3:])%2 != 0 {
		return d, errMalformed
	}
	d.Owner, d.Group, d.Target = texts[0], texts[1], texts[2]
	for pair := range slices.Chunk(texts[3:], 2) {
		d.Xattrs = append(d.Xattrs, Xattr{pair[0], pair[1]})
	}
	return d, nil
}

// DiskSpace has the sizes of a file system, in bytes.
type DiskSpace struct{ Total, Used, Available int64 }

func (s *DiskSpace) numbers() []*int64 { return []*int64{&s.Total, &s.Used, &s.Available} }

// Field encodes s.
func (s DiskSpace) Field() string { return packNumbers(s.numbers(), "") }

// ParseDiskSpace undoes Field.
func ParseDiskSpace(field string) (s DiskSpace, err error) {
	_, err = unpackNumbers(s.numbers(), field)
	return s, err
}

// A User describes the user that a helper acts as.
type User struct {
	Name, Home string
	UID, GID   int64
}

// Field encodes u.
func (u User) Field() string {
	return packNumbers([]*int64{&u.UID, &u.GID}, Pack([]string{u.Name, u.Home}))
}

// ParseUser undoes Field.
func ParseUser(field string) (u User, err error) {
	rest, err := unpackNumbers([]*int64{&u.UID, &u.GID}, field)
	if err != nil {
		return u, err
	}
	texts, err := Unpack(rest)
	if err != nil || len(texts) != 2 {
		return u, errMalformed
	}
	u.Name, u.Home = texts[0], texts[1]
	return u, nil
}

// These are the values of a FileEvent's Op.
const (
	Created = iota + 1
	Written
	Removed
	Renamed
	Changed
)

// A FileEvent is a change in a watched directory. See file.proto for what its fields mean.
type FileEvent struct {
	Name string
	Op   int64
}

// Field encodes e.
func (e FileEvent) Field() string { return packNumbers([]*int64{&e.Op}, e.Name) }

// ParseFileEvent undoes Field.
func ParseFileEvent(field string) (e FileEvent, err error) {
	e.Name, err = unpackNumbers([]*int64{&e.Op}, field)
	return e, err
}
