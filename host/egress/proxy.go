package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

// proxyFor returns the host's proxy for target, a HOST:PORT, or nil if target is dialed directly.
func (l *link) proxyFor(ctx context.Context, target string) (*url.URL, error) {
	request := &http.Request{URL: &url.URL{Scheme: "https", Host: target}, Host: target, Header: http.Header{}}
	if l.Protocol == outbound.ProtocolHTTP {
		request.URL.Scheme = "http"
	}
	proxy, err := l.gateway.config.Proxy(request.WithContext(ctx))
	if err != nil || proxy != nil && proxy.Scheme != "http" && proxy.Scheme != "https" {
		return nil, refuse(http.StatusBadGateway, "the host's proxy setting is not an http or https URL")
	}
	return proxy, nil
}

// dialProxy connects to the proxy itself.
func (l *link) dialProxy(ctx context.Context, proxy *url.URL) (net.Conn, error) {
	port := "80"
	if proxy.Scheme == "https" {
		port = "443"
	}
	conn, err := l.gateway.config.Dial(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port)))
	if err == nil && proxy.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: proxy.Hostname()})
		if err = secure.HandshakeContext(ctx); err != nil {
			conn.Close()
		}
		conn = secure
	}
	if err != nil {
		return nil, explain("can't connect to the host's proxy", err)
	}
	return conn, nil
}

// dialTunnel connects to a HOST:PORT through a proxy.
func (l *link) dialTunnel(ctx context.Context, proxy *url.URL, address string) (net.Conn, error) {
	conn, err := l.dialProxy(ctx, proxy)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	tunnel, err := openTunnel(conn, proxy, address)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, explain("the host's proxy failed", err)
	}
	return tunnel, nil
}

// proxyCredentials returns the base64 of a proxy's user and password, or "" if it has none.
func proxyCredentials(proxy *url.URL) string {
	if proxy.User == nil {
		return ""
	}
	password, _ := proxy.User.Password()
	return base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
}

func openTunnel(conn net.Conn, proxy *url.URL, address string) (net.Conn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{"User-Agent": {"waxvm"}}}
	if credentials := proxyCredentials(proxy); credentials != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+credentials)
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // what follows the header is the tunnel
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		why := refuse(http.StatusBadGateway, "the host's proxy answered CONNECT %s with status %d", address, response.StatusCode)
		why.needsNames = response.StatusCode == http.StatusForbidden
		return nil, why
	}
	return withBuffered(conn, reader), nil
}
