//go:build linux

package files

import (
	"crypto/rand"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// TestFileChangeRepeated sends the requests that the library sends after it has lost an answer.
func TestFileChangeRepeated(t *testing.T) {
	s := rig.SharedSession(t)
	dir := rig.GuestDirWith(t, s, "echo first >a")
	conn := rig.DialGRPC(t, rig.SharedSocket(t))
	ctx := metadata.AppendToOutgoingContext(rig.Context(t), protocol.SessionHeader, s.Name())
	rename := func(token string, repeat bool) (uncertain bool) {
		t.Helper()
		response, err := pb.NewFileServiceClient(conn).Change(ctx, &pb.ChangeRequest{
			Kind: pb.ChangeKind_CHANGE_KIND_RENAME, File: &pb.FileRef{Path: []byte(dir + "/a")}, Other: []byte(dir + "/b"),
			Token: []byte(token[:16]), Repeat: repeat,
		})
		rig.Must(t, err)
		return response.GetUncertain()
	}
	token := rand.Text()
	if rename(token, false) || rename(token, true) {
		t.Error("a change that the guest remembers is uncertain")
	}
	if !rename(rand.Text(), true) {
		t.Error("a change that the guest has forgotten is certain")
	}
	rig.WantOutput(t, s, "echo second >"+dir+"/a", "")
	rename(token, true)
	rig.WantGuestFile(t, s, dir+"/b", "first\n")
}
