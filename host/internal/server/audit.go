//go:build linux

package server

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path"
	"strings"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An auditLog records each change that a key makes, and the operator's changes to projects and keys.
// A change is logged before it is made, and again if the host then refuses or fails it.
type auditLog struct {
	logger   *slog.Logger
	refusals *rate.Limiter // anyone can cause refusals, so they must not be able to flood the log
}

func newAuditLog(logger *slog.Logger) *auditLog { return &auditLog{logger, rate.NewLimiter(1, 60)} }

func (r *request) isLogged() bool { return r.rule.change && (r.key != nil || r.rule.who == operator) }

func (l *auditLog) changing(ctx context.Context, r *request, message any) {
	if !r.isLogged() {
		return
	}
	batch, isBatch := message.(*pb.WriteBatchRequest)
	if !isBatch || len(batch.GetSteps()) == 0 || checkWriteBatch(batch) != nil { // such a batch changes nothing
		l.logger.Info("change", append(describe(ctx, r), detailsOf(message)...)...)
		return
	}
	for _, step := range batch.GetSteps() {
		l.logger.Info("change", append(describe(ctx, r), detailsOf(step)...)...)
	}
}

func (l *auditLog) failed(ctx context.Context, r *request, err error) {
	if err != nil && r.isLogged() {
		l.logger.Info("change failed", append(describe(ctx, r), "error", short(err.Error()))...)
	}
}

// refused logs in the background, since the gate must not wait for a logger that is stuck.
func (l *auditLog) refused(ctx context.Context, r *request, err error) {
	if r.role != operator && l.refusals.Allow() {
		go l.logger.Info("refused", append(describe(ctx, r), "error", short(err.Error()))...)
	}
}

func describe(ctx context.Context, r *request) []any {
	attributes := []any{"rpc", short(path.Base(r.method))}
	if r.key != nil {
		attributes = append(attributes, "key", r.key.Name, "project", r.key.Project)
	}
	if r.client != "" {
		attributes = append(attributes, "from", short(r.client))
	} else if client, ok := peer.FromContext(ctx); ok && r.role != operator {
		attributes = append(attributes, "from", client.Addr)
	}
	if r.name != "" {
		attributes = append(attributes, "session", short(r.name))
	}
	return attributes
}

// detailsOf says what a request is about, beside its session. It leaves out whatever may hold a secret,
// such as a call's arguments.
func detailsOf(message any) []any {
	switch m := message.(type) {
	case *pb.RunRequest:
		return []any{"id", short(m.GetStart().GetId())}
	case *pb.SignalRequest:
		return []any{"id", short(m.GetId()), "signal", m.GetSignal()}
	case *pb.InterruptRequest:
		return []any{"id", short(m.GetId())}
	case *pb.UndoRequest:
		return []any{"id", short(m.GetUndoId()), "undoes", short(m.GetId())}
	case *pb.WriteRequest:
		return []any{"path", short(m.GetTarget().GetFile().GetPath())}
	case *pb.ChangeRequest:
		return []any{"path", short(m.GetFile().GetPath()), "kind", strings.TrimPrefix(m.GetKind().String(), "CHANGE_KIND_")}
	case *pb.BatchStep:
		return []any{"path", short(m.GetPath()), "kind", strings.TrimPrefix(m.GetKind().String(), "BATCH_KIND_")}
	case *pb.DialRequest:
		return []any{"addresses", short(strings.Join(m.GetTarget().GetAddresses(), " "))}
	case *pb.ForkSessionRequest:
		return []any{"copies", short(strings.Join(m.GetCopies(), " "))}
	case *pb.MoveSessionToImageRequest:
		return []any{"image", short(m.GetImage()), "keep", short(bytes.Join(m.GetKeep(), []byte(" ")))}
	case *pb.RestoreSessionRequest:
		return []any{"snapshot", short(m.GetSnapshot())}
	case *pb.CreatePreviewRequest:
		return []any{"port", m.GetPort(), "public", m.GetPublic()}
	case *pb.RemovePreviewRequest:
		return []any{"port", m.GetPort()}
	case *pb.CreateKeyRequest:
		return []any{"name", short(m.GetKey().GetName()), "project", short(m.GetKey().GetProject())}
	case *pb.SetSecretRequest, *pb.CreateSnapshotRequest, *pb.RemoveSnapshotRequest,
		*pb.AddImageRequest, *pb.AddStockImageRequest, *pb.RemoveImageRequest,
		*pb.CreateProjectRequest, *pb.UpdateProjectRequest, *pb.RemoveProjectRequest, *pb.RemoveKeyRequest:
		return []any{"name", short(nameField(m))}
	}
	return nil
}

func short[Text string | []byte](text Text) string { return fmt.Sprintf("%.256s", text) }
