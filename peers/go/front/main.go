// Command front is whatever may stand between a client and kube-apiserver, for the tests of connecting.
//
//	front certificate SPEC   writes NAME.crt and NAME.key
//	front gateway SPEC       a reverse proxy with any TLS and any quirk
//	front proxy SPEC         an HTTP or SOCKS5 proxy
//	front issuer SPEC        an OIDC issuer whose refresh tokens are good once
//
// SPEC is JSON, and files are in the current folder. A server listens on loopback, prints its port, writes a line
// to NAME.log for each request, and ends with its standard input.
package main

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: front certificate|gateway|proxy|issuer SPEC")
	}
	switch os.Args[1] {
	case "certificate":
		spec[certificate]().write()
	case "gateway":
		spec[gateway]().run()
	case "proxy":
		spec[proxy]().run()
	case "issuer":
		spec[issuer]().run()
	default:
		log.Fatalf("no command %q", os.Args[1])
	}
}

func spec[T any]() *T {
	decoder, value := json.NewDecoder(strings.NewReader(os.Args[2])), new(T)
	decoder.DisallowUnknownFields()
	check(decoder.Decode(value))
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// server is what the three kinds have in common.
type server struct {
	Name string
	// The certificates that it presents, its own first. Without any there is no TLS.
	Chain []string
	// Whose key it signs with, if not its own.
	Key string
	// Each request needs a new connection, and each handshake reads the certificates anew.
	Rereads bool
}

func (s *server) note(format string, values ...any) {
	file := must(os.OpenFile(s.Name+".log", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
	defer file.Close()
	fmt.Fprintf(file, format+"\n", values...)
}

func (s *server) listen() net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	go func() {
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	return listener
}

func (s *server) serve(web *http.Server) {
	web.ErrorLog = log.New(io.Discard, "", 0)
	if len(s.Chain) == 0 {
		check(web.Serve(s.listen()))
	}
	if s.Key == "" {
		s.Key = s.Chain[0]
	}
	if web.TLSConfig == nil {
		web.TLSConfig = &tls.Config{}
	}
	if s.Rereads {
		web.SetKeepAlivesEnabled(false)
		web.TLSConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.presented(), nil }
	} else {
		web.TLSConfig.Certificates = []tls.Certificate{*s.presented()}
	}
	check(web.ServeTLS(s.listen(), "", ""))
}

func (s *server) presented() *tls.Certificate {
	presented := &tls.Certificate{PrivateKey: readKey(s.Key)}
	for _, name := range s.Chain {
		presented.Certificate = append(presented.Certificate, readPEM(name+".crt"))
	}
	return presented
}
