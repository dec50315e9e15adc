package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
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
}

// CreateKey makes a key and returns it, for [Remote.Key]. The host stores only its hash, so it can't be shown again.
func (h *Host) CreateKey(ctx context.Context, key Key) (string, error) {
	name := cmp.Or(key.Name, fmt.Sprintf("%.56s-%s", cmp.Or(key.Session, key.Project), strings.ToLower(rand.Text()[:6])))
	request := &pb.CreateKeyRequest{Key: &pb.Key{Name: name, Project: key.Project, Session: key.Session}}
	if !key.Expires.IsZero() {
		request.Key.Expires = timestamppb.New(key.Expires)
	}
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
		key := Key{Name: k.GetName(), Project: k.GetProject(), Session: k.GetSession(), Created: k.GetCreated().AsTime()}
		if k.GetExpires() != nil {
			key.Expires = k.GetExpires().AsTime()
		}
		all = append(all, key)
	}
	return all, fail("list keys", "", err)
}

// RemoveKey deletes the key with a name. Its operations in progress fail with [ErrUnauthenticated],
// and the preview tokens that it made stop working.
func (h *Host) RemoveKey(ctx context.Context, name string) error {
	return fail("remove key", "", retry.Remove(ctx, h.projects().RemoveKey, &pb.RemoveKeyRequest{Name: name}))
}
