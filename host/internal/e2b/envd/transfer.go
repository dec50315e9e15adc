package envd

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// The limits of an upload.
const (
	maxFiles = 10_000

	// The guest's file system has one block for all of a file's attributes, and takes some bytes of it for each.
	maxMetadataSize   = 4000
	attributeOverhead = 20
	maxAttribute      = 255
)

func download(w http.ResponseWriter, r request) error {
	name, err := r.resolve(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	file, err := r.files().Open(r.Context(), name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	} else if info.IsDir() {
		return wire.Errorf(http.StatusBadRequest, "%s is a directory; name a file", name)
	}

	// A browser can open a signed URL, and the guest has written the file. So the file may be shown, but may run nothing.
	w.Header().Set("Content-Security-Policy", "sandbox")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"))
	w.Header().Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": path.Base(name)}))
	contents := progress{file, http.NewResponseController(w).SetWriteDeadline}
	if r.Header.Get("Range") != "" {
		http.ServeContent(w, r.Request, "", info.ModTime(), struct {
			io.Reader
			io.Seeker
		}{contents, file})
		return nil
	}
	sent, err := io.Copy(w, contents) // the files in /proc and /sys report sizes that are false
	if err != nil && sent > 0 {
		panic(http.ErrAbortHandler) // so that the client doesn't take part of the file for all of it
	}
	return err
}

// progress moves a deadline of the client's connection with each read, so that a transfer ends if it stalls.
type progress struct {
	source      io.Reader
	setDeadline func(time.Time) error
}

func (p progress) Read(data []byte) (int, error) {
	_ = p.setDeadline(time.Now().Add(stallLimit)) // if this fails, so does the transfer
	return p.source.Read(data)
}

// A written describes a file that has been uploaded.
type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload writes the request's body as one file, or each of its parts as a file.
func upload(w http.ResponseWriter, r request) error {
	metadata, err := metadataIn(r.Header)
	if err != nil {
		return err
	}
	body, err := decompressed(progress{r.Body, http.NewResponseController(w).SetReadDeadline}, r.Header.Get("Content-Encoding"))
	if err != nil {
		return err
	}
	files, only := []written{}, r.URL.Query().Get("path")
	write := func(name string, contents io.Reader) error {
		if only != "" && len(files) > 0 {
			return wire.Errorf(http.StatusBadRequest, "the query names one file, which has been written, but the form has more")
		} else if len(files) == maxFiles {
			return wire.Errorf(http.StatusBadRequest, "one request can write %d files, and those have been written; send the rest in another", maxFiles)
		}
		file, err := r.writeFile(cmp.Or(only, name), contents, metadata)
		files = append(files, file)
		return err
	}
	if kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = eachPart(multipart.NewReader(body, parameters["boundary"]), write)
	} else {
		err = write("", body)
	}
	if err == nil {
		wire.Write(w, http.StatusOK, files)
	}
	return err
}

func decompressed(body io.Reader, encoding string) (io.Reader, error) {
	switch strings.ToLower(encoding) {
	case "", "identity":
		return body, nil
	case "gzip":
		body, err := gzip.NewReader(body)
		if err != nil {
			return nil, wire.Errorf(http.StatusBadRequest, "the request is not in gzip, though its Content-Encoding says so: %v", err)
		}
		return body, nil
	}
	return nil, wire.Unsupported("any Content-Encoding but gzip")
}

func eachPart(parts *multipart.Reader, write func(name string, contents io.Reader) error) error {
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { // and not errors.Is, since a form that is cut short gives an error that wraps io.EOF
			return nil
		} else if err != nil {
			return wire.Errorf(http.StatusBadRequest, "the form can't be read: %v", err)
		}
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // Part.FileName would drop the directories
		if parameters["name"] != "file" {
			return wire.Unsupported(`any part of a form but "file"`)
		}
		if err := write(formEscapes.Replace(parameters["filename"]), part); err != nil {
			return err
		}
	}
}

// formEscapes undoes what HTML's forms, and so the SDKs, do to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// writeFile makes any missing parents too. The file gets exactly the metadata that is given.
func (r request) writeFile(name string, contents io.Reader, metadata map[string]string) (_ written, err error) {
	if name == "" {
		return written{}, wire.Errorf(http.StatusBadRequest, "the upload names no file; give its path in the query")
	}
	if name, err = r.resolve(name); err != nil {
		return written{}, err
	}
	old, err := r.files().Inspect(r.Context(), name)
	if errors.Is(err, syscall.ENOENT) {
		err = r.files().MkdirAll(r.Context(), path.Dir(name), 0o755)
	}
	if err == nil {
		err = r.files().WriteFileFrom(r.Context(), name, contents, 0o644)
	}
	if old.Target != "" && err == nil { // the write has followed a link, which has no attributes of its own
		old, err = r.inspectTarget(name)
	}
	for key := range metadataOf(old) {
		if _, isKept := metadata[key]; !isKept && err == nil {
			err = r.files().RemoveXattr(r.Context(), name, metadataPrefix+key)
		}
	}
	for key, value := range metadata {
		if err == nil {
			err = r.files().SetXattr(r.Context(), name, metadataPrefix+key, value)
		}
	}
	return written{path.Base(name), name, "file", metadata}, err
}

// inspectTarget describes the file that a chain of links leads to.
func (r request) inspectTarget(name string) (host.FileDetails, error) {
	const maxLinks = 40 // as in Linux
	for range maxLinks {
		file, err := r.files().Inspect(r.Context(), name)
		if err != nil || file.Target == "" {
			return file, err
		}
		if dir, _ := path.Split(name); path.IsAbs(file.Target) {
			name = file.Target
		} else {
			name = dir + file.Target // only the guest can tell where a .. leads
		}
	}
	return host.FileDetails{}, syscall.ELOOP
}

func metadataIn(header http.Header) (map[string]string, error) {
	metadata, size := map[string]string{}, 0
	for name := range header {
		key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-")
		if !ok {
			continue
		}
		metadata[key] = header.Get(name)
		size += len(metadataPrefix+key) + len(metadata[key]) + attributeOverhead
		if key == "" || len(metadataPrefix+key) > maxAttribute || size > maxMetadataSize {
			return nil, wire.Errorf(http.StatusBadRequest,
				"a file's metadata can take about %d bytes, in keys of 1 to %d; put the rest in a file", maxMetadataSize, maxAttribute-len(metadataPrefix))
		}
	}
	return metadata, nil
}
