package wire

// The tenant's eth0 is a veth whose other end is in the init's network namespace. The tenant has one route,
// to RelayNetwork, and every address there belongs to the init. A connection to any other network fails at
// once.
//
// Tools that fetch URLs refuse private and reserved addresses, so RelayNetwork is an ordinary public one. It is in
// 28.0.0.0/8, which belongs to the US Department of Defense and has no public servers. No packet leaves the guest.
var (
	OperatorAddress = [4]byte{192, 0, 2, 1}
	TenantAddress   = [4]byte{192, 0, 2, 2}
	LinkMask        = [4]byte{255, 255, 255, 0}
	RelayNetwork    = [4]byte{28, 18, 0, 0}
	RelayMask       = [4]byte{255, 255, 0, 0}
)

// RequestPin asks a launcher to update /etc/hosts. The second field holds the packed lines.
const RequestPin = "pin"

// RequestTrust asks a helper to update the trust stores. The second field holds a PEM certificate to trust.
const RequestTrust = "trust"

// TrustBundle is the tenant's file of all trusted certificates. RequestTrust adds to it.
const TrustBundle = "/etc/ssl/certs/ca-certificates.crt"

// OtherTrustBundles are where other distributions keep such a file.
var OtherTrustBundles = []string{"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// AuthorityFile is the gateway's CA certificate, relative to Shared.
const AuthorityFile = "/ca.crt"

// TrustVariables returns the variables that point programs with their own lists of CAs to the tenant's list. The
// authority is the path of a file that holds the gateway's CA alone.
func TrustVariables(authority string) []string {
	return []string{
		"SSL_CERT_FILE=" + TrustBundle,      // other builds of OpenSSL and curl, httpx, uv and Ruby
		"REQUESTS_CA_BUNDLE=" + TrustBundle, // pip, conda and botocore too
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=" + TrustBundle,
		"HTTPLIB2_CA_CERTS=" + TrustBundle,
		"PERL_LWP_SSL_CA_FILE=" + TrustBundle,
		"HEX_CACERTS_PATH=" + TrustBundle,
		"NIX_SSL_CERT_FILE=" + TrustBundle,
		"NODE_EXTRA_CA_CERTS=" + authority, // Bun too
		"DENO_CERT=" + authority,
	}
}

// RequestTrustJava asks a helper to add a PEM certificate, the second field, to the trust stores of running JVMs.
// The third field holds their packed process IDs.
const RequestTrustJava = "trust-java"
