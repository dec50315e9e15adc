package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Key describes a key, with which a client on the network acts in one project. Only the operator can manage keys.
type Key struct {
	// Name appears in the host's log, and is unique on the host. If empty, CreateKey chooses one.
	Name string
	// Project is required.
	Project string
	// Session, if set, limits the key to using that session: its calls, files, ports, previews, logs and export,
	// and waking, pausing and sleeping it. The key can't change the session's spec, and is deleted with the session.
	Session string
	// Expires is when the key stops working. Zero means never.
	Expires time.Time
	// Created is set by the host.
	Created time.Time
	// Hash is set by the host, and is all that it stores of the key. It opens nothing on the network. See [Host.ActAs].
	Hash string
}

// CreateKey makes a key and returns it, for [Remote.Key]. The host stores only its hash, so it can't be shown again.
func (h *Host) CreateKey(ctx context.Context, key Key) (string, error) {
	name := cmp.Or(key.Name, fmt.Sprintf("%.56s-%s", cmp.Or(key.Session, key.Project), strings.ToLower(rand.Text()[:6])))
	request := &pb.CreateKeyRequest{Key: &pb.Key{Name: name, Project: key.Project, Session: key.Session, Expires: rpc.Timestamp(key.Expires)}}
	secret := protocol.NewKey()
	request.Hash, _ = protocol.HashKey(secret) // it has the form of a key
	err := protocol.CheckName("project", key.Project)
	if err == nil {
		_, err = retry.Do(ctx, h.projects().CreateKey, request)
	}
	if err != nil {
		return "", fail("create key", "", err)
	}
	return secret, nil
}

// Keys describes the keys of all projects in order of name, including those that have expired.
func (h *Host) Keys(ctx context.Context) (all []Key, _ error) {
	response, err := retry.Do(ctx, h.projects().ListKeys, &pb.ListKeysRequest{})
	for _, k := range response.GetKeys() {
		all = append(all, Key{
			Name: k.GetName(), Project: k.GetProject(), Session: k.GetSession(),
			Expires: rpc.Time(k.GetExpires()), Created: k.GetCreated().AsTime(), Hash: k.GetHash(),
		})
	}
	return all, fail("list keys", "", err)
}

// RemoveKey deletes the key with a name. Its operations in progress fail with [ErrUnauthenticated],
// and the preview tokens that it made stop working.
func (h *Host) RemoveKey(ctx context.Context, name string) error {
	return fail("remove key", "", retry.Remove(ctx, h.projects().RemoveKey, &pb.RemoveKeyRequest{Name: name}))
}

// ActAs returns the same host, with only the rights and limits of the key that has a hash; see [protocol.HashKey].
// It is for a front that serves the holders of keys in a protocol of its own. The host logs the key's changes as coming
// from client, which is a network address. If the key doesn't work, every operation fails with [ErrUnauthenticated].
//
// It works only for the operator. The result shares h's connection, as that of [Host.InProject] does.
func (h *Host) ActAs(hash, client string) *Host {
	return h.borrow(h.conn.With(protocol.ActAsHeader, hash).With(protocol.ClientHeader, client))
}
