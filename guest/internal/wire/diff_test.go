package wire

import "testing"

func TestDiffRequestSurvivesAsArguments(t *testing.T) {
	want := DiffRequest{Old: "/a", New: "/b", Image: "/c", Shared: 1 << 63, Dir: "/d \n", Contents: true}
	if got, err := ParseDiffRequest(want.Args()); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func FuzzUnpackDifference(f *testing.F) {
	seed := Difference{Old: FileVersion{"a", "b", 1, 2, 3, 4}, New: FileVersion{"c", "d", 5, 6, 7, 1 << 62}, ContentsDiffer: true, ContentsFollow: true}
	if got, err := UnpackDifference(seed.Pack()); got != seed || err != nil {
		f.Errorf("got %+v, %v; want %+v", got, err, seed)
	}
	f.Add(seed.Pack())
	f.Fuzz(func(t *testing.T, packed string) {
		if d, err := UnpackDifference(packed); err == nil {
			if again, err := UnpackDifference(d.Pack()); again != d || err != nil {
				t.Errorf("%+v comes back as %+v, %v", d, again, err)
			}
		}
	})
}
