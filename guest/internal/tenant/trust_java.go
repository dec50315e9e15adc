//go:build linux

package tenant

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/truststore"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// usualJavaStores are the trust stores of the distributions' JDKs, and of those in the usual container images.
var usualJavaStores = []string{
	"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts",
	"/usr/lib/jvm/*/lib/security/cacerts", "/usr/java/*/lib/security/cacerts", "/opt/java/*/lib/security/cacerts",
}

// trustInInstalledJava adds a certificate to the usual trust stores. That serves the JVMs whose start the init
// can't see, such as one with a /tmp of its own.
func trustInInstalledJava(certificate truststore.Certificate) (err error) {
	for _, pattern := range usualJavaStores {
		stores, _ := filepath.Glob(pattern) // the patterns are valid
		for _, store := range stores {
			err = errors.Join(err, addToJavaStore(store, certificate))
		}
	}
	return err
}

// trustInRunningJava serves wire.RequestTrustJava.
func trustInRunningJava(authority, packedPIDs string) error {
	certificate, err := truststore.Parse(authority)
	pids, unpackErr := wire.Unpack(packedPIDs)
	if err = errors.Join(err, unpackErr); err != nil {
		return err
	}
	for _, pid := range pids {
		if _, notNumber := strconv.Atoi(pid); notNumber != nil {
			continue
		}
		maps, _ := readSmallFile("/proc/" + pid + "/maps") // the JVM may have ended
		if dir := javaSecurityDir(string(maps)); dir != "" {
			err = errors.Join(err, addToJavaStore(dir+"/cacerts", certificate), addToJavaStore(dir+"/jssecacerts", certificate))
		}
	}
	return err
}

// javaSecurityDir returns the directory of the trust stores of the JVM that has these mappings, or "". The JVM's
// library is in HOME/lib/server, or in Java 8, in HOME/lib/ARCH/server.
func javaSecurityDir(maps string) string {
	for line := range strings.Lines(maps) {
		if lib := strings.LastIndex(line, "/lib/"); lib >= 0 && strings.HasSuffix(line, "/libjvm.so\n") {
			return line[strings.Index(line, "/"):lib] + "/lib/security"
		}
	}
	return ""
}

// addToJavaStore adds a certificate to a trust store, if that exists. The store is opened for writing only if it
// must change, since that copies it from the image to the session's disk.
func addToJavaStore(name string, certificate truststore.Certificate) error {
	old, err := readSmallFile(name)
	if err != nil || len(old) == 0 {
		return err
	}
	store, err := certificate.AddToJava(old)
	if err == nil && len(store) != len(old) {
		err = replaceJavaStore(name, old, store)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// replaceJavaStore writes a longer store over an old one. If the file is on a read-only disk, such as a tool disk,
// a copy is mounted over it for this boot.
//
// Any user can choose the path, and can point it at another file at any time. So the old contents are checked
// through the descriptor that is then changed.
func replaceJavaStore(name string, old, store []byte) error {
	file, err := os.OpenFile(name, os.O_RDWR|unix.O_NONBLOCK, 0)
	readOnly := errors.Is(err, unix.EROFS)
	if readOnly {
		file, err = os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if now, err := io.ReadAll(io.NewSectionReader(file, 0, int64(len(old)+1))); err != nil || !bytes.Equal(now, old) {
		return errors.Join(errors.New("it has changed meanwhile"), err)
	}
	if readOnly {
		return mountOver(file, store)
	}
	info, err := file.Stat() // reserving blocks changes the time too
	if err != nil {
		return err
	}
	// The blocks are reserved first, so that a full disk can't leave half of a store.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(store))); errors.Is(err, unix.ENOSPC) {
		return err
	}
	if _, err := file.WriteAt(store, 0); err != nil {
		return err
	}
	// Bazel calls its installation corrupt if the time of a file in its JDK changes.
	return os.Chtimes(fmt.Sprint("/proc/self/fd/", file.Fd()), time.Time{}, info.ModTime())
}

// mountOver covers an open file with one that has other contents.
func mountOver(file *os.File, contents []byte) error {
	cover, err := os.CreateTemp("/run", "waxvm-cacerts-")
	if err != nil {
		return err
	}
	_, err = cover.Write(contents)
	if err = errors.Join(err, cover.Chmod(0o644), cover.Close()); err == nil {
		err = unix.Mount(cover.Name(), fmt.Sprint("/proc/self/fd/", file.Fd()), "", unix.MS_BIND, "")
	}
	return errors.Join(err, os.Remove(cover.Name()))
}
