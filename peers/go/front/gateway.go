package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"time"
)

// gateway passes every request on to the real server, as its administrator, and notes who the client said it was.
//
// Two files steer it while it runs. It answers 401 to a client whose identity has a line of NAME.refuse in it. While
// NAME.down exists it cuts every watch, and answers 503.
type gateway struct {
	server
	Upstream, Token string
	HTTP1           bool
	TLS12           bool
	// Its only key exchange.
	Curve tls.CurveID
	// The authority that a client's certificate must be from. Without it, any or none will do.
	Clients string
	Streams int
	Prefix  string
	Warning string
	// Whatever is not under the prefix is sent here, with this code.
	Redirect string
	Code     int
	Quirk    quirk
}

func (g *gateway) run() {
	config := &tls.Config{ClientAuth: tls.RequestClientCert}
	if g.TLS12 {
		config.MaxVersion = tls.VersionTLS12
	}
	if g.Curve != 0 {
		config.CurvePreferences = []tls.CurveID{g.Curve}
	}
	if g.Clients != "" {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		config.ClientCAs.AddCert(readCertificate(g.Clients))
	}
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!g.HTTP1)
	g.serve(&http.Server{
		Handler:   g.handler(),
		TLSConfig: config,
		Protocols: protocols,
		HTTP2:     &http.HTTP2Config{MaxConcurrentStreams: g.Streams},
	})
}

func identity(request *http.Request) string {
	words := request.Header.Values("Authorization")
	if request.TLS != nil && len(request.TLS.PeerCertificates) > 0 {
		words = append(words, "CN="+request.TLS.PeerCertificates[0].Subject.CommonName)
	}
	for _, name := range []string{"User", "Uid", "Group", "Extra-A%2fb"} {
		for _, value := range request.Header.Values("Impersonate-" + name) {
			words = append(words, "as="+value)
		}
		request.Header.Del("Impersonate-" + name)
	}
	return strings.Join(words, " ")
}

func (g *gateway) refuses(who string) bool {
	refused, _ := os.ReadFile(g.Name + ".refuse")
	for line := range strings.Lines(string(refused)) {
		if strings.Contains(who, strings.TrimSpace(line)) {
			return true
		}
	}
	return false
}

func (g *gateway) isDown() bool {
	_, err := os.Stat(g.Name + ".down")
	return err == nil
}

func (g *gateway) handler() http.Handler {
	upstream := must(url.Parse(g.Upstream))
	forward := &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(upstream)
			request.Out.Header.Set("Authorization", "Bearer "+g.Token)
		},
		ModifyResponse: g.Quirk.rewrite,
		Transport:      &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true},
		FlushInterval:  -1,
		ErrorLog:       log.New(io.Discard, "", 0),
	}
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		who := identity(request)
		g.note("%s\t%s\t%s", who, request.Proto, request.URL.RequestURI())
		if g.Warning != "" {
			response.Header().Add("Warning", `299 - "`+g.Warning+`"`)
		}
		path, isOurs := strings.CutPrefix(request.URL.Path, g.Prefix)
		switch {
		case g.refuses(who):
			http.Error(response, "who is that", http.StatusUnauthorized)
		case g.isDown():
			http.Error(response, "down", http.StatusServiceUnavailable)
		case !isOurs:
			http.Redirect(response, request, g.Redirect+request.URL.RequestURI(), g.Code)
		case !g.Quirk.answers(response, request):
			request.URL.Path = path
			watching, cut := context.WithCancel(request.Context())
			go func() {
				for watching.Err() == nil && !g.isDown() {
					time.Sleep(20 * time.Millisecond)
				}
				cut()
			}()
			forward.ServeHTTP(response, request.WithContext(watching))
		}
	})
}
