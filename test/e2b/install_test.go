//go:build linux && e2b

package e2b

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// These functions install the interpreters and the SDKs. They need the network the first time, so they run outside the namespaces.
var (
	python           = sync.OnceValues(sdkPython)
	frameworksPython = sync.OnceValues(func() (string, error) {
		python, err := fixture.Interpreter{Program: "python3", Oldest: "3.12", Conda: "python=3.12"}.Find()
		if err != nil {
			return "", err
		}
		return fixture.Venv("e2b-frameworks", python, "-r", "python/sdk.txt", "-r", "python/frameworks.txt")
	})
	node        = sync.OnceValues(fixture.Interpreter{Program: "node", Oldest: "22.19", Conda: "nodejs=22.22"}.Find)
	nodeProject = sync.OnceValues(func() (string, error) {
		dir := filepath.Join(rig.TempDir, "typescript")
		return dir, fixture.CopyNodeProject(dir, "e2b-node", "typescript")
	})
)

// stockBuilds has a func() error for each stock image, which builds the image's file once.
var stockBuilds sync.Map

// stockFile returns the file of a stock image. Building it also fills the cache, from which an offline daemon can build it.
func stockFile(t *testing.T, image string) string {
	file := filepath.Join(rig.TempDir, image+".img")
	build, _ := stockBuilds.LoadOrStore(image, sync.OnceValue(func() error {
		return rig.ErrOf(rootfs.Build(context.Background(), file, "stock:"+image, rootfs.Options{}))
	}))
	rig.Must(t, build.(func() error)())
	return file
}

// startWithStock starts a server whose project has a stock image.
func startWithStock(t *testing.T, r routing, image string) *server {
	file := stockFile(t, image)
	s := startServer(t, r)
	s.addTemplate(image, file)
	return s
}

// pythonArea returns a run of python/test_AREA.py.
func (s *server) pythonArea(area string) *testRun {
	python, err := python()
	rig.Must(s.T, err)
	return s.pytest(python, area)
}

// typeScriptArea returns a run of typescript/AREA.test.ts.
func (s *server) typeScriptArea(area string) *testRun {
	node, err := node()
	rig.Must(s.T, err)
	dir, err := nodeProject()
	rig.Must(s.T, err)
	// Without --test, Node runs the tests in its own process, and doesn't count the file as one.
	return s.newRun(dir, node, "--import=./localhost.ts",
		"--test-reporter=spec", "--test-reporter-destination=stdout",
		"--test-reporter=junit", "--test-reporter-destination="+s.reportFile(), area+".test.ts")
}
