package e2b

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/e2b/steps"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// The limits of the files that clients upload for their templates' COPY steps.
const (
	maxUploadBytes = 2 << 30            // of one project
	maxUploads     = 1000               // of one project
	uploadLifetime = 7 * 24 * time.Hour // since its last use
	linkLifetime   = time.Hour          // of a link for an upload, and then of the transfer
	minFreeDisk    = 2 << 30            // what an upload must leave of the host's disk
)

// An upload is a tar. The host never reads it, and takes the client's word for its hash.
type upload struct {
	hash   string // as scoped returns it; empty once another upload has taken its place
	size   int64
	builds int    // how many builds have a link to its file, so that removing the file would free nothing
	path   string // empty while it is being received
	expiry *time.Timer
}

// scoped gives each key its own hashes. So no key can choose another's files, even after their project's name has been reused.
func (r request) scoped(hash string) string { return r.keyHash + " " + hash }

// uploads keeps each project's uploads for a while, and makes room by dropping those that were used longest ago.
type uploads struct {
	dir string

	mu        sync.Mutex
	byProject map[string][]*upload // in order of last use
}

// use calls do with an upload, and reports whether the project has it.
func (u *uploads) use(project, hash string, do func(*upload) error) (found bool, _ error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	all := u.byProject[project]
	i := slices.IndexFunc(all, func(file *upload) bool { return file.hash == hash && file.path != "" })
	if i < 0 {
		return false, nil
	}
	file := all[i]
	u.byProject[project] = append(slices.Delete(all, i, i+1), file)
	file.expiry.Reset(uploadLifetime)
	return true, do(file)
}

// drop removes the uploads that match. It needs u.mu.
func (u *uploads) drop(project string, matches func(*upload) bool) {
	u.byProject[project] = slices.DeleteFunc(u.byProject[project], func(file *upload) bool {
		isMatch := matches(file)
		if isMatch && file.path != "" {
			file.expiry.Stop()
			_ = os.Remove(file.path) // or else the next daemon does
		}
		return isMatch
	})
}

func (u *uploads) remove(project string, file *upload) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.drop(project, func(other *upload) bool { return other == file })
}

// reserve makes room for an upload.
func (u *uploads) reserve(project string, file *upload) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	count, size := 1, file.size
	for _, other := range u.byProject[project] {
		count, size = count+1, size+other.size
	}
	isFull := func() bool { return count > maxUploads || size > maxUploadBytes }
	u.drop(project, func(other *upload) bool {
		if !isFull() || other.path == "" || other.builds > 0 {
			return false
		}
		count, size = count-1, size-other.size
		return true
	})
	if isFull() {
		return wire.Errorf(http.StatusTooManyRequests, "the project's other uploads and its builds take all of its room for files; try again when they have ended")
	}
	u.byProject[project] = append(u.byProject[project], file)
	return nil
}

// receive stores an upload, in place of any that has the same hash.
func (u *uploads) receive(project, hash string, body io.Reader, size int64) error {
	file := &upload{hash: hash, size: size}
	if err := u.reserve(project, file); err != nil {
		return err
	}
	path, err := u.write(body, size)
	if err != nil {
		u.remove(project, file)
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.drop(project, func(other *upload) bool {
		if other.hash == hash && other.path != "" {
			other.hash = ""
		}
		return other.hash == "" && other.path != "" && other.builds == 0
	})
	file.path, file.expiry = path, time.AfterFunc(uploadLifetime, func() { u.remove(project, file) })
	return nil
}

func (u *uploads) write(body io.Reader, size int64) (path string, _ error) {
	file, err := os.CreateTemp(u.dir, "upload-")
	if err != nil {
		return "", err
	}
	_, err = io.CopyN(file, body, size)
	if err = cmp.Or(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// hold gives an upload a name in a build's context. The upload keeps its room until release is called, which is nil
// if the project has no such upload.
func (u *uploads) hold(project, hash, link string) (release func(), _ error) {
	_, err := u.use(project, hash, func(file *upload) error {
		file.builds++
		release = func() {
			u.mu.Lock()
			defer u.mu.Unlock()
			file.builds--
		}
		return os.Link(file.path, link)
	})
	return release, err
}

// uploadSubject is what the token in the link for an upload has signed, in place of a sandbox's ID.
func uploadSubject(hash, expires string) string { return "upload " + hash + " " + expires }

// offerUpload says whether the project has an upload, and gives a link for it. The SDKs send no key to that link.
func offerUpload(r request) (reply, error) {
	hash := r.PathValue("hash")
	if err := steps.CheckHash(hash); err != nil {
		return reply{}, wire.Errorf(http.StatusBadRequest, "%v", err)
	}
	expires := strconv.FormatInt(time.Now().Add(linkLifetime).Unix(), 10)
	query := url.Values{"expires": {expires}, "token": {r.server.signer.token(r.keyHash, uploadSubject(hash, expires))}}
	link := url.URL{Scheme: "http", Host: r.Host, Path: "/uploads/" + hash, RawQuery: query.Encode()}
	if r.server.base.Secure {
		link.Scheme = "https"
	}
	isPresent, err := r.server.uploads.use(r.project, r.scoped(hash), func(*upload) error { return nil })
	return reply{http.StatusCreated, map[string]any{"present": isPresent, "url": link.String()}}, err
}

// serveUpload serves a link from offerUpload.
func (s *Server) serveUpload(w http.ResponseWriter, from *http.Request) error {
	hash, query := from.PathValue("hash"), from.URL.Query()
	keyHash, isSigned := s.signer.keyOf(query.Get("token"), uploadSubject(hash, query.Get("expires")))
	if expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64); !isSigned || expires < time.Now().Unix() {
		return wire.Errorf(http.StatusUnauthorized, "this link for an upload is wrong or has expired; start the build again")
	}
	r, release, err := s.admit(w, from, keyHash, true)
	if err != nil {
		return err
	}
	defer release()
	if r.relay(projectSubject(r.project)) {
		return nil
	}
	if err := r.checkRoom(r.ContentLength); err != nil {
		return err
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(linkLifetime)) // if this fails, so does the read
	return s.uploads.receive(r.project, r.scoped(hash), r.Body, r.ContentLength)
}

// checkRoom returns an error unless the limits and the disks have room for an upload.
func (r request) checkRoom(size int64) error {
	if size < 0 || size > maxUploadBytes {
		return wire.Errorf(http.StatusRequestEntityTooLarge, "an upload needs a Content-Length of up to %d GiB; download large files in a step instead", maxUploadBytes>>30)
	}
	free, err := r.freeDisk(r.Context())
	if err == nil && size > free {
		return wire.Errorf(http.StatusInsufficientStorage, "the project's quota or the host's disk has no room for an upload of %d bytes", size)
	}
	return err
}

// freeDisk returns how many bytes the project may write among the server's own files, which its quota doesn't count.
func (r request) freeDisk(ctx context.Context) (int64, error) {
	project, projectErr := r.host.Load(ctx)
	machine, err := r.server.host.Load(ctx)
	return min(project.FreeDisk, machine.FreeDisk-minFreeDisk), cmp.Or(projectErr, err)
}
