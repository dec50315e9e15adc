package rootfs

import (
	"archive/tar"
	"errors"
	"io"
	"path"
	"strings"
)

// agentID is the user and group ID of agent, the ordinary user of the stock images.
const agentID = 1000

// givingLocalToAgent returns a function that passes the entries of stock/base's tar to add. It gives agent the
// directories in /usr/local, so that pip, npm and make install there without sudo.
func givingLocalToAgent(add addFunc) addFunc {
	return func(h *tar.Header, content io.Reader) error {
		name := path.Clean("/" + h.Name)
		if h.Typeflag != tar.TypeDir || !strings.HasPrefix(name+"/", "/usr/local/") {
			return add(h, content)
		}
		h.Uid, h.Gid = agentID, agentID
		if name != "/usr/local/lib" {
			return add(h, content)
		}
		modules := *h // otherwise root's first "npm install -g" would create this for root alone
		modules.Name = name + "/node_modules"
		return errors.Join(add(h, content), add(&modules, nil))
	}
}
