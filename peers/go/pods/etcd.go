package main

// An etcd of our own, and the three calls that we make to it. They go as gRPC, since its JSON gateway costs more
// than the writes do, and are encoded here, since its client would double this module's dependencies.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

type etcd struct {
	url     string
	client  *http.Client
	process *exec.Cmd
}

func startEtcd(program, folder string) *etcd {
	var urls [2]string
	var ports [2]net.Listener
	for at := range ports {
		ports[at] = must(net.Listen("tcp", "127.0.0.1:0"))
		urls[at] = "http://" + ports[at].Addr().String()
	}
	for _, port := range ports {
		check(port.Close())
	}
	check(os.MkdirAll(folder, 0o777))
	data, logFile := filepath.Join(folder, "data"), filepath.Join(folder, "etcd.log")
	// It fails on the data of an earlier run, which no summary would describe.
	check(os.Mkdir(data, 0o700))

	transport := &http.Transport{Protocols: &http.Protocols{}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	e := &etcd{url: urls[0], client: &http.Client{Timeout: 2 * time.Minute, Transport: transport}}
	e.process = exec.Command(program, "--data-dir", data, "--unsafe-no-fsync", "--quota-backend-bytes=8589934592",
		"--log-level=error", "--listen-client-urls", e.url, "--advertise-client-urls", e.url, "--listen-peer-urls", urls[1],
		"--initial-advertise-peer-urls", urls[1], "--initial-cluster", "default="+urls[1])
	e.process.Stderr, e.process.SysProcAttr = must(os.Create(logFile)), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(e.process.Start())
	var err error
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if _, err = e.call("Range", []byte{0}); err == nil {
			return e
		}
	}
	log.Fatalf("etcd does not answer: %v\n%s", err, must(os.ReadFile(logFile)))
	return nil
}

func (e *etcd) stop() {
	check(e.process.Process.Kill())
	e.process.Wait()
}

func (e *etcd) put(key string, value []byte) (revision int) {
	return must(e.call("Put", []byte(key), value))
}

func (e *etcd) remove(key string) { must(e.call("DeleteRange", []byte(key))) }

// call sends a request whose fields 1, 2 and so on are bytes.
func (e *etcd) call(method string, fields ...[]byte) (revision int, err error) {
	const prefix = 5
	request := make([]byte, prefix)
	for at, field := range fields {
		request = protowire.AppendBytes(protowire.AppendTag(request, protowire.Number(at+1), protowire.BytesType), field)
	}
	binary.BigEndian.PutUint32(request[1:], uint32(len(request)-prefix))
	response, err := e.client.Post(e.url+"/etcdserverpb.KV/"+method, "application/grpc", bytes.NewReader(request))
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.Trailer.Get("Grpc-Status") != "0" || len(body) < prefix {
		return 0, fmt.Errorf("etcd fails a %s: %v %v (%v)", method, response.Header, response.Trailer, err)
	}
	// Every response begins with a header, whose third field is the revision.
	header, _ := protowire.ConsumeBytes(fieldOf(body[prefix:], 1))
	number, size := protowire.ConsumeVarint(fieldOf(header, 3))
	return int(number), protowire.ParseError(size)
}

// fieldOf gives what follows a field's tag, or nothing.
func fieldOf(message []byte, wanted protowire.Number) []byte {
	for {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == wanted {
			return message[protowire.SizeTag(number):]
		}
		message = message[size:]
	}
}
