package truststore

import (
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// NSS keeps each PKCS #11 object in a row. An attribute's column is "a" and the attribute's number in hexadecimal.
const (
	nssClass           = "a0"
	nssToken           = "a1"
	nssPrivate         = "a2"
	nssLabel           = "a3"
	nssValue           = "a11"
	nssCertificateType = "a80"
	nssIssuer          = "a81"
	nssSerial          = "a82"
	nssSubject         = "a101"
	nssID              = "a102"
	nssEmail           = "ace534352"
	nssServerTrust     = "ace536358"
	nssClientTrust     = "ace536359"
	nssCodeTrust       = "ace53635a"
	nssEmailTrust      = "ace53635b"
	nssStepUp          = "ace536360"
	nssSHA1            = "ace5363b4"
	nssMD5             = "ace5363b5"
)

var nssColumns = []string{
	"id", nssClass, nssToken, nssPrivate, nssLabel, nssValue, nssCertificateType, nssIssuer, nssSerial, nssSubject, nssID,
	nssEmail, nssServerTrust, nssClientTrust, nssCodeTrust, nssEmailTrust, nssStepUp, nssSHA1, nssMD5,
}

// NSSDatabase returns a cert9.db that trusts the certificate to sign those of servers. NSS must open it read-only.
func (c Certificate) NSSDatabase() ([]byte, error) {
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	const certificateClass, trustClass, trustedCA, mustVerify = 1, 0xce534353, 0xce534352, 0xce534353
	hash := sha1.Sum(c.raw)
	var rows [][]any
	for i, object := range []map[string]any{
		{nssClass: number(certificateClass), nssValue: c.raw, nssCertificateType: number(0), nssSubject: c.subject, nssID: hash[:]},
		{
			nssClass: number(trustClass), nssSHA1: hash[:], nssStepUp: []byte{0}, nssServerTrust: number(trustedCA),
			nssClientTrust: number(mustVerify), nssCodeTrust: number(mustVerify), nssEmailTrust: number(mustVerify),
		},
	} {
		object["id"], object[nssToken], object[nssPrivate] = int8(i+1), []byte{1}, []byte{0}
		object[nssLabel], object[nssIssuer], object[nssSerial] = []byte("waxvm gateway"), c.issuer, c.serial
		var row []any
		for _, column := range nssColumns {
			row = append(row, object[column])
		}
		rows = append(rows, row)
	}
	return sqliteFile("nssPublic", nssColumns, rows)
}

const sqlitePageSize = 8192

// sqliteFile returns an SQLite database with one table, whose rows must fit in one page.
// https://www.sqlite.org/fileformat.html has the format.
func sqliteFile(table string, columns []string, rows [][]any) ([]byte, error) {
	be := binary.BigEndian
	header := make([]byte, 100)
	copy(header, "SQLite format 3\x00")
	be.PutUint16(header[16:], sqlitePageSize)
	copy(header[18:], []byte{1, 1, 0, 64, 32, 32}) // no write-ahead log, no reserved bytes, and three fixed values
	be.PutUint32(header[44:], 4)                   // the schema's format
	be.PutUint32(header[56:], 1)                   // text is UTF-8

	const tablePage = int8(2)
	schema := []any{"table", table, table, tablePage, "CREATE TABLE " + table + " (" + strings.Join(columns, ", ") + ")"}
	first, firstErr := sqlitePage(header, [][]any{schema})
	second, secondErr := sqlitePage(nil, rows)
	return slices.Concat(first, second), errors.Join(firstErr, secondErr)
}

// sqlitePage returns a leaf page of a table, which starts with prefix. The page's header and the rows' offsets come
// next, and the rows fill the page from its end.
func sqlitePage(prefix []byte, rows [][]any) ([]byte, error) {
	const tableLeaf, spare = 13, 64 // a row that nearly fills a page would have to continue on another
	be := binary.BigEndian
	var cells, offsets []byte
	for i, row := range rows {
		record := sqliteRecord(row)
		cells = slices.Concat(varint(len(record)), varint(i+1), record, cells)
		offsets = be.AppendUint16(offsets, uint16(sqlitePageSize-len(cells)))
	}
	header := be.AppendUint16(be.AppendUint16([]byte{tableLeaf, 0, 0}, uint16(len(rows))), uint16(sqlitePageSize-len(cells)))
	start := slices.Concat(prefix, header, []byte{0}, offsets)
	gap := sqlitePageSize - len(start) - len(cells)
	if gap < spare {
		return nil, errors.New("the gateway's certificate is too large for NSS's database")
	}
	return slices.Concat(start, make([]byte, gap), cells), nil
}

// sqliteRecord encodes a row of under 64 values, each nil, an int8, a string or a []byte.
func sqliteRecord(row []any) []byte {
	var types, values []byte
	for _, value := range row {
		switch value := value.(type) {
		case int8:
			types, values = append(types, 1), append(values, byte(value))
		case []byte:
			types, values = append(types, varint(12+2*len(value))...), append(values, value...)
		case string:
			types, values = append(types, varint(13+2*len(value))...), append(values, value...)
		default:
			types = append(types, 0)
		}
	}
	return slices.Concat(varint(1+len(types)), types, values)
}

// varint encodes a number as SQLite does, with the highest seven bits first.
func varint(n int) []byte {
	encoded := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		encoded = slices.Insert(encoded, 0, 0x80|byte(n))
	}
	return encoded
}
