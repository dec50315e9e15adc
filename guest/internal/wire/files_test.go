package wire

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

func FuzzFileMessages(f *testing.F) {
	var seed bytes.Buffer
	_ = (&FileRequest{Op: FileRename, Path: "\xff", Other: "b", Offset: -1}).Send(&seed)
	f.Add(seed.Bytes())
	buffer := make([]byte, MaxRead)
	f.Fuzz(func(t *testing.T, input []byte) {
		if request, err := ReadFileRequest(bytes.NewReader(input)); err == nil {
			var sent bytes.Buffer
			_ = request.Send(&sent)
			if again, err := ReadFileRequest(&sent); err != nil || *again != *request {
				t.Errorf("%+v came back as %+v, %v", request, again, err)
			}
		}
		if info, err := ParseFileInfo(string(input)); err == nil && info.Field() != string(input) {
			t.Errorf("%q came back as %q", input, info.Field())
		}
		if data, err := ReadData(bytes.NewReader(input), buffer); err == nil && !bytes.Contains(input, data) {
			t.Errorf("read %q from %q", data, input)
		}
	})
}

func FuzzFileResults(f *testing.F) {
	f.Add(FileDetails{Owner: "a", Target: "\xff", TargetMode: 0o100644, Xattrs: []Xattr{{"user.a", ""}}}.Field())
	f.Add(User{Name: "a", Home: "/", UID: 1, GID: 2}.Field())
	f.Add(DiskSpace{Total: 3, Used: 1, Available: 2}.Field())
	f.Add(FileEvent{Name: "a/b", Op: Renamed}.Field())
	f.Fuzz(func(t *testing.T, field string) {
		if details, err := ParseFileDetails(field); err == nil && details.Field() != field {
			t.Errorf("%q became %+v", field, details)
		}
		if user, err := ParseUser(field); err == nil && user.Field() != field {
			t.Errorf("%q became %+v", field, user)
		}
		if space, err := ParseDiskSpace(field); err == nil && !strings.HasPrefix(field, space.Field()) {
			t.Errorf("%q became %+v", field, space)
		}
		if event, err := ParseFileEvent(field); err == nil && event.Field() != field {
			t.Errorf("%q became %+v", field, event)
		}
	})
}

func FuzzBatchMessages(f *testing.F) {
	f.Add((&BatchStep{Kind: BatchWrite, Mode: 0o644, Seconds: -1, Path: []byte("\xff"), Data: []byte("text")}).Append(nil))
	f.Add((&BatchResult{Done: true, ExistingMode: 0o40755, Data: []byte("text")}).Append(nil))
	f.Add([]byte{2, 0, 1}) // a negative length
	f.Fuzz(func(t *testing.T, piece []byte) {
		if step, rest, err := CutBatchStep(piece); err == nil {
			again, after, err := CutBatchStep(append(step.Append(nil), rest...))
			if err != nil || !reflect.DeepEqual(again, step) || !bytes.Equal(after, rest) || len(rest) >= len(piece) {
				t.Errorf("%+v came back as %+v, %v", step, again, err)
			}
		}
		if result, rest, err := CutBatchResult(piece); err == nil {
			again, after, err := CutBatchResult(append(result.Append(nil), rest...))
			if err != nil || !reflect.DeepEqual(again, result) || !bytes.Equal(after, rest) || len(rest) >= len(piece) {
				t.Errorf("%+v came back as %+v, %v", result, again, err)
			}
		}
	})
}
