package protocol

import (
	"slices"
	"strings"
	"time"
)

// The limits of a guest's lookups of SRV and TXT records.
const (
	MaxLookups    = 64 // at once
	LookupTimeout = 10 * time.Second
)

// services are the labels that a guest may put in front of an allowed name. The list is fixed, because a label
// of the guest's choice would carry data to a name server under a name that no rule allows.
var services = []string{
	"_caldavs", "_carddavs", "_etcd-client", "_etcd-client-ssl", "_imap", "_imaps", "_kerberos", "_ldap", "_ldaps",
	"_matrix", "_matrix-fed", "_minecraft", "_mongodb", "_mysql", "_mysqlx", "_pop3s", "_postgresql", "_sip", "_sips",
	"_submission", "_submissions", "_xmpp-client", "_xmpp-server", "_xmpps-client",
}

// ServiceDomain returns NAME if name is _SERVICE._tcp.NAME for a well-known service, and otherwise name itself.
// A guest may look up the records of a name if a rule allows that name, or its ServiceDomain.
func ServiceDomain(name string) string {
	if service, domain, ok := strings.Cut(name, "._tcp."); ok && slices.Contains(services, service) && IsHostName(name) {
		return domain
	}
	return name
}
