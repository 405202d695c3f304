package main

// A server for more Pods than a real one holds on one machine. It knows only the streaming list of all Pods.
//
// Its one command, `describe`, sums up the last list.

import (
	"encoding/binary"
	"iter"
	"log"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A Pod that was not written to etcd has a resourceVersion between these.
const (
	firstVersion = 200_000_000
	listVersion  = 900_000_000
)

// A batch is the events for some workloads' Pods.
type batch struct {
	events  []byte
	summary summary
}

type replay struct {
	sync.Mutex
	batches iter.Seq[batch]
	latest  summary
}

func runReplay(c *cluster, generation int, hold bool) {
	r := &replay{batches: listed(c.plan(generation))}
	if hold {
		r.batches = slices.Values(slices.Collect(r.batches))
		runtime.GC()
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { log.Fatal(http.Serve(listener, r)) }()
	converse(c, "http://"+listener.Addr().String(), map[string]func() summary{
		"describe": func() summary {
			r.Lock()
			defer r.Unlock()
			return r.latest
		},
	})
}

func (r *replay) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	if request.URL.Path != "/api/v1/pods" || request.URL.Query().Get("sendInitialEvents") != "true" {
		// The client has given up on its first request, so what it would go on to measure is something else.
		log.Fatalf("the replay cannot answer %s", request.URL)
	}
	response.Header().Set("Content-Type", "application/vnd.kubernetes.protobuf;stream=watch")
	r.list(response)
	<-request.Context().Done()
}

func (r *replay) list(response http.ResponseWriter) {
	r.Lock()
	defer r.Unlock()
	r.latest = summary{}
	for batch := range r.batches {
		r.latest.merge(batch.summary)
		if _, err := response.Write(batch.events); err != nil {
			return
		}
	}
	end := metav1.ObjectMeta{ResourceVersion: strconv.Itoa(listVersion), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
	response.Write(appendEvent(nil, watch.Bookmark, &corev1.Pod{ObjectMeta: end}))
	response.(http.Flusher).Flush()
}

// listed makes a few batches ahead of its reader, on all cores.
func listed(plan []workload) iter.Seq[batch] {
	return func(yield func(batch) bool) {
		var ahead []chan batch
		for workloads := range slices.Chunk(plan, 32) {
			made := make(chan batch, 1)
			go func() { made <- added(workloads) }()
			if ahead = append(ahead, made); len(ahead) > 2*runtime.NumCPU() {
				if !yield(<-ahead[0]) {
					return
				}
				ahead = ahead[1:]
			}
		}
		for _, made := range ahead {
			if !yield(<-made) {
				return
			}
		}
	}
}

func added(workloads []workload) (result batch) {
	var events [][]byte
	for _, w := range workloads {
		for _, pod := range w.pods() {
			events = append(events, appendEvent(nil, watch.Added, pod))
			result.summary.add(pod)
		}
	}
	result.events = slices.Concat(events...)
	return result
}

func appendEvent(out []byte, what watch.EventType, pod *corev1.Pod) []byte {
	event := metav1.WatchEvent{Type: string(what)}
	event.Object.Raw = enveloped("v1", "Pod", pod)
	size := event.Size()
	out = binary.BigEndian.AppendUint32(slices.Grow(out, 4+size), uint32(size))
	must(event.MarshalToSizedBuffer(out[len(out) : len(out)+size]))
	return out[:len(out)+size]
}
