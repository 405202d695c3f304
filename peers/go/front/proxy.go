package main

import (
	"encoding/base64"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"time"
)

// proxy takes every host for 127.0.0.1, so that no name is ever looked up.
type proxy struct {
	server
	Socks bool
	// user:password
	Login string
	// Its answer to everything.
	Code int
	// Before each tunnel opens.
	DelaySeconds int
}

func (p *proxy) dial(target string) (net.Conn, error) {
	p.note("%s", target)
	time.Sleep(time.Duration(p.DelaySeconds) * time.Second)
	_, port, _ := net.SplitHostPort(target)
	return net.Dial("tcp", "127.0.0.1:"+port)
}

func join(client, server net.Conn) {
	defer client.Close()
	go func() {
		io.Copy(server, client)
		server.Close()
	}()
	io.Copy(client, server)
}

func (p *proxy) run() {
	if p.Socks {
		for listener := p.listen(); ; {
			go p.socks(must(listener.Accept()))
		}
	}
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	p.serve(&http.Server{Handler: p, Protocols: protocols})
}

func (p *proxy) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	login := "Basic " + base64.StdEncoding.EncodeToString([]byte(p.Login))
	if p.Code != 0 {
		response.WriteHeader(p.Code)
	} else if p.Login != "" && request.Header.Get("Proxy-Authorization") != login {
		response.WriteHeader(http.StatusProxyAuthRequired)
	} else if request.Method != http.MethodConnect {
		transport := &http.Transport{DisableKeepAlives: true, Dial: func(_, target string) (net.Conn, error) { return p.dial(target) }}
		forward := httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: transport, FlushInterval: -1}
		forward.ServeHTTP(response, request)
	} else if server, err := p.dial(request.Host); err != nil {
		response.WriteHeader(http.StatusBadGateway)
	} else if client, _, err := http.NewResponseController(response).Hijack(); err == nil {
		io.WriteString(client, "HTTP/1.0 200 Connection established\r\n\r\n")
		join(client, server)
	}
}

// socks speaks as much of RFC 1928 and 1929 as a client that gives a host's name needs.
func (p *proxy) socks(client net.Conn) {
	defer client.Close()
	read := func(count byte) []byte {
		bytes := make([]byte, count)
		io.ReadFull(client, bytes)
		return bytes
	}
	counted := func() string { return string(read(read(1)[0])) }
	read(1)
	counted()
	if p.Login == "" {
		client.Write([]byte{5, 0})
	} else {
		client.Write([]byte{5, 2})
		read(1)
		if counted()+":"+counted() != p.Login {
			client.Write([]byte{1, 1})
			return
		}
		client.Write([]byte{1, 0})
	}
	read(4)
	if server, err := p.dial(net.JoinHostPort(counted(), strconv.Itoa(int(binary.BigEndian.Uint16(read(2)))))); err == nil {
		client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
		join(client, server)
	}
}
