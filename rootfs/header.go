package rootfs

import (
	"archive/tar"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/rootfs/internal/ext4"
)

const xattrRecord = "SCHILY.xattr."

// missingID is the only user and group ID that a guest's tenant doesn't have. Not even root could change its files.
const missingID = math.MaxUint32 - 2

var inodeTypes = map[byte]ext4.Type{
	tar.TypeReg:       ext4.Regular,
	tar.TypeCont:      ext4.Regular,
	tar.TypeGNUSparse: ext4.Regular,
	tar.TypeDir:       ext4.Directory,
	tar.TypeSymlink:   ext4.Symlink,
	tar.TypeChar:      ext4.CharDevice,
	tar.TypeBlock:     ext4.BlockDevice,
	tar.TypeFifo:      ext4.FIFO,
}

// newInode returns the inode that h describes, still without content.
func newInode(h *tar.Header) (*ext4.Inode, error) {
	kind, ok := inodeTypes[h.Typeflag]
	if !ok {
		return nil, fmt.Errorf("its type %q is not a file, directory, link, device or FIFO", h.Typeflag)
	}
	const maxID = math.MaxUint32 - 1
	if uint64(h.Uid) > maxID || uint64(h.Gid) > maxID {
		return nil, fmt.Errorf("its owner %d:%d is outside 0 to %d", h.Uid, h.Gid, uint32(maxID))
	}
	if uint32(h.Uid) == missingID || uint32(h.Gid) == missingID {
		return nil, fmt.Errorf("its owner %d:%d includes the one ID that guests lack, %d; give it another owner", h.Uid, h.Gid, uint32(missingID))
	}
	n := &ext4.Inode{Type: kind, Perm: uint16(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid), ModTime: h.ModTime}
	switch kind {
	case ext4.Directory:
		n.Children = map[string]*ext4.Inode{}
	case ext4.Symlink:
		if h.Linkname == "" || len(h.Linkname) > ext4.MaxTarget {
			return nil, fmt.Errorf("a symbolic link's target must have 1 to %d bytes", ext4.MaxTarget)
		}
		n.Perm, n.Target = 0o777, strings.Clone(h.Linkname)
	case ext4.CharDevice, ext4.BlockDevice:
		if uint64(h.Devmajor) > ext4.MaxMajor || uint64(h.Devminor) > ext4.MaxMinor {
			return nil, fmt.Errorf("its device number %d:%d is past the limit of %d:%d", h.Devmajor, h.Devminor, ext4.MaxMajor, ext4.MaxMinor)
		}
		n.Major, n.Minor = uint32(h.Devmajor), uint32(h.Devminor)
	case ext4.Regular, ext4.FIFO:
	}
	return n, cmp.Or(
		setXattrs(n, h.PAXRecords),
		setACL(n, ext4.AccessACL, h.PAXRecords, "SCHILY.acl.access"),
		setACL(n, ext4.DefaultACL, h.PAXRecords, "SCHILY.acl.default"),
	)
}

// setXattrs gives n the extended attributes among records, other than access control lists.
func setXattrs(n *ext4.Inode, records map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(records)) {
		name, ok := strings.CutPrefix(key, xattrRecord)
		if !ok || name == ext4.AccessACL || name == ext4.DefaultACL || isForeign(name) {
			continue
		}
		if err := n.SetXattr(name, records[key]); err != nil {
			return err
		}
	}
	return nil
}

// isForeign reports whether an attribute belongs to the machine that made the tar. Those are its SELinux labels
// and its overlay's markers, which the guest's overlay would obey.
func isForeign(xattr string) bool {
	return xattr == "security.selinux" || strings.HasPrefix(xattr, "trusted.overlay.")
}

// setACL gives n the access control list with this name. The records may hold the list as an attribute, or as text
// under textKey.
func setACL(n *ext4.Inode, name string, records map[string]string, textKey string) error {
	parse, value := parseBinaryACL, records[xattrRecord+name]
	if value == "" {
		parse, value = parseTextACL, records[textKey]
	}
	acl, err := parse(value)
	if err != nil || len(acl) == 0 {
		return err
	}
	stored, err := encodeACL(acl)
	if err != nil {
		return err
	}
	if name == ext4.AccessACL && len(acl) == 3 {
		return nil // it has only owner, group and other, which the mode already gives
	}
	return n.SetXattr(name, stored)
}
