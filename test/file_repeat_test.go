//go:build linux

package test

import (
	"crypto/rand"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// TestFileChangeRepeated sends what the library does after it has lost an answer.
func TestFileChangeRepeated(t *testing.T) {
	s := sharedSession(t)
	dir := filesIn(t, s, "echo first >a")
	conn := dialGRPC(t, filepath.Join(scratch, "daemon.sock"))
	ctx := metadata.AppendToOutgoingContext(testContext(t), protocol.SessionHeader, s.Name())
	rename := func(token string, repeat bool) (uncertain bool) {
		t.Helper()
		response, err := pb.NewFileServiceClient(conn).Change(ctx, &pb.ChangeRequest{
			Kind: pb.ChangeKind_CHANGE_KIND_RENAME, File: &pb.FileRef{Path: []byte(dir + "/a")}, Other: []byte(dir + "/b"),
			Token: []byte(token[:16]), Repeat: repeat,
		})
		must(t, err)
		return response.GetUncertain()
	}
	token := rand.Text()
	if rename(token, false) || rename(token, true) {
		t.Error("a change that the guest remembers is uncertain")
	}
	if !rename(rand.Text(), true) {
		t.Error("a change that the guest has forgotten is certain")
	}
	expect(t, s, "echo second >"+dir+"/a", "")
	rename(token, true)
	fileHolds(t, s, dir+"/b", "first\n")
}
