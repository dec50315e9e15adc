package guestfs

import (
	"context"
	"errors"
	"io/fs"
)

// FS returns the guest's files as an [fs.FS] whose root is /. Its operations fail once ctx ends.
func (c Client) FS(ctx context.Context) fs.FS { return rootFS{c, ctx} }

type rootFS struct {
	client Client
	ctx    context.Context
}

var _ interface {
	fs.ReadDirFS
	fs.ReadFileFS
	fs.ReadLinkFS
	fs.StatFS
} = rootFS{}

func (r rootFS) Open(name string) (fs.File, error) {
	file, err := fromRoot(r.ctx, "open", name, r.client.Open)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (r rootFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return fromRoot(r.ctx, "readdir", name, r.client.ReadDir)
}

func (r rootFS) ReadFile(name string) ([]byte, error) {
	return fromRoot(r.ctx, "read", name, r.client.ReadFile)
}

func (r rootFS) ReadLink(name string) (string, error) {
	return fromRoot(r.ctx, "readlink", name, r.client.Readlink)
}

func (r rootFS) Stat(name string) (fs.FileInfo, error) {
	return fromRoot(r.ctx, "stat", name, r.client.Stat)
}

func (r rootFS) Lstat(name string) (fs.FileInfo, error) {
	return fromRoot(r.ctx, "lstat", name, r.client.Lstat)
}

// fromRoot checks a name by the rules of package fs, and calls do with its absolute path.
// An error shows the name as the caller gave it.
func fromRoot[T any](ctx context.Context, op, name string, do func(context.Context, string) (T, error)) (T, error) {
	if !fs.ValidPath(name) {
		var zero T
		return zero, pathError(op, name, fs.ErrInvalid)
	}
	result, err := do(ctx, "/"+name)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		failed.Path = name
	}
	return result, err
}
