//go:build linux && slow

package network

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const viteApp = `mkdir /app && cd /app
echo '<body><script type="module" src="/main.js"></script>' >index.html
echo 'document.body.textContent = "first"; import.meta.hot.accept()' >main.js`

// carelessServer lets every origin read it, with cookies, and answers with the request's headers. It accepts any WebSocket.
const carelessServer = `
require("http").createServer((request, response) => {
	response.setHeader("Access-Control-Allow-Origin", request.headers.origin ?? "*")
	response.setHeader("Access-Control-Allow-Credentials", "true")
	response.setHeader("Content-Type", request.url == "/worker.js" ? "text/javascript" : "text/html")
	response.end(request.url == "/worker.js" ? "" : "careless " + request.url + JSON.stringify(request.headers))
}).on("upgrade", (request, socket) => {
	const accept = require("crypto").createHash("sha1").update(request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64")
	socket.on("error", () => {}).write("HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept + "\r\n\r\n")
}).listen(8000)`

// The server and the browser are in a network namespace that has only loopback.
func TestSlowPreviewsInChromium(t *testing.T) {
	modules, err := fixture.NodeModules("vite", "testdata/vite")
	rig.Must(t, err)
	offline := rig.Offline(t)
	s := startServer(t, offline...)
	c := s.CLI
	c.Env = append(c.Env, "WAXVM_PROJECT=team", "WAXVM_JAIL=off")
	c.OK("image", "build", "node", rig.BinDir+"/test/tools.img")
	link := func(session, port string) (withToken, bare string) {
		withToken = strings.TrimSpace(c.OK("preview", session, port))
		bare, _, _ = strings.Cut(withToken, "?")
		return withToken, bare
	}

	c.OK("create", "-q", "dev", "--image", "node", "--memory", "1G", "--tools", modules+":/node_modules")
	c.OK("create", "other", "--image", "node")
	c.OK("exec", "dev", "--", "sh", "-c", viteApp)
	c.OK("exec", "dev", "--service", "vite", "--port", "5173", "-w", "/app", "--", "node", "/node_modules/vite/bin/vite.js")
	for _, session := range []string{"dev", "other"} {
		c.OK("exec", session, "--service", "careless", "--port", "8000", "--", "node", "-e", carelessServer)
	}
	c.OK("sleep", "dev")
	b := startBrowser(t, s, offline)

	viteLink, viteURL := link("dev", "5173")
	b.open(viteURL, true).want("document.body.textContent.trim()", "waxvm: this preview needs a token that works; get a new link with `waxvm preview`")
	app := b.open(viteLink, false)
	app.want("document.body.textContent", "first")
	app.awaitConsole("[vite] connected.")
	c.OK("exec", "dev", "--", "sed", "-i", "s/first/second/", "/app/main.js")
	app.awaitConsole("hot updated: /main.js")
	app.want("document.body.textContent", "second")
	app.want(`/waxpv_/.test(JSON.stringify([location, document.cookie, document.referrer, performance.getEntries(), navigation.entries().map(e => e.url)]))`, "false")

	ownLink, ownURL := link("dev", "8000")
	own := b.open(ownLink, false)
	own.want(`/^careless/.test(document.body.textContent) && !/waxpv_/.test(document.body.textContent)`, "true")
	own.want(`navigator.serviceWorker.register("/worker.js").then(() => "installed", () => "refused")`, "refused")

	// The browser now has a cookie for the careless server. The session's own pages can use it, and another session's can't.
	read := fmt.Sprintf(`fetch(%q, {credentials: "include"}).then(r => r.status, () => "blocked")`, ownURL)
	connect := fmt.Sprintf(`new Promise(done => Object.assign(new WebSocket(%q), {onopen: () => done("open"), onerror: () => done("blocked")}))`, ownURL)
	app.want(read, "200")
	app.want(connect, "open")
	strangerLink, _ := link("other", "8000")
	stranger := b.open(strangerLink, false)
	stranger.want(read, "blocked")
	stranger.want(connect, "blocked")
	stranger.want(fmt.Sprintf(`new Promise(done => {
		const frame = Object.assign(document.createElement("iframe"), {src: %q, onload: () => done(frame.contentDocument === null)})
		document.body.append(frame)
	})`, ownURL), "true")

	// Even with a key, a page finds no API: neither at the host's address, nor at its own.
	grpc := fmt.Sprintf(`{method: "POST", body: new Uint8Array(5), headers: {"content-type": "application/grpc", authorization: "Bearer %s"}}`, s.newKey())
	const method = "/waxvm.v1.SessionService/ListSessions"
	stranger.want(fmt.Sprintf(`fetch(%q, %s).then(r => r.status, () => "blocked")`, s.url+method, grpc), "blocked")
	stranger.want(fmt.Sprintf(`fetch(%q, %s).then(r => r.text()).then(text => /^careless/.test(text) && !/waxkey_/.test(text))`, method, grpc), "true")
}
