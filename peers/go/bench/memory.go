package main

// The rows without a server. peers/rust/src/in_memory.rs does the same in Rust.

import (
	"context"
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	keys    = 10_000
	nodes   = 500
	updates = 2_000_000
	stride  = 7919
)

type small struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	node   string
	serial int
}

func (s *small) DeepCopyObject() runtime.Object {
	clone := *s
	s.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	return &clone
}

var smallIndexers = cache.Indexers{"node": func(object any) ([]string, error) { return []string{object.(*small).node}, nil }}

func node(number int) string { return fmt.Sprint("node-", number%nodes) }

// Each update is a new copy of one of these.
type templates []small

func newTemplates() templates {
	t := make(templates, keys)
	for number := range t {
		t[number].Name, t[number].Namespace = fmt.Sprint("object-", number), fmt.Sprint("ns-", number%50)
		t[number].node = node(number)
	}
	return t
}

func (t templates) update(serial int) *small {
	object := t[serial*stride%keys]
	object.serial = serial
	return &object
}

// conclude reports the time per update, once the store is seen to hold the last update of every key.
func conclude(start time.Time, store cache.Indexer, deliveries int) {
	elapsed, newest := time.Since(start), 0
	for number := range nodes {
		found, err := store.ByIndex("node", node(number))
		must(err)
		for _, object := range found {
			if object.(*small).serial >= updates-keys {
				newest++
			}
		}
	}
	if newest != keys {
		log.Fatal("the store lacks some updates")
	}
	report(figures{"time": elapsed.Seconds() / updates, "deliveries": deliveries})
}

func fifo() {
	t, store := newTemplates(), cache.NewIndexer(cache.MetaNamespaceKeyFunc, smallIndexers)
	queue := cache.NewDeltaFIFOWithOptions(cache.DeltaFIFOOptions{KnownObjects: store})
	start, deliveries := time.Now(), 0
	go func() {
		for serial := range updates {
			must(queue.Update(t.update(serial)))
		}
	}()
	for deliveries < updates {
		_, err := queue.Pop(func(deltas any, _ bool) error {
			for _, delta := range deltas.(cache.Deltas) {
				must(store.Update(delta.Object))
				deliveries++
			}
			return nil
		})
		must(err)
	}
	conclude(start, store, deliveries)
}

func informer() {
	t, changes, done := newTemplates(), make(chan watch.Event, 1024), make(chan struct{})
	listWatch := &cache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.NewProxyWatcher(changes), nil
		},
	}
	shared := cache.NewSharedIndexInformer(source{listWatch, true}, &small{}, 0, smallIndexers)
	deliveries, finished := 0, 0
	see := func(object any) {
		deliveries++
		if object.(*small).serial >= updates-keys {
			if finished++; finished == keys {
				close(done)
			}
		}
	}
	_, err := shared.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: see, UpdateFunc: func(_, object any) { see(object) }})
	must(err)
	go shared.RunWithContext(context.Background())
	cache.WaitForCacheSync(nil, shared.HasSynced)
	start := time.Now()
	for serial := range updates {
		changes <- watch.Event{Type: watch.Modified, Object: t.update(serial)}
	}
	<-done
	conclude(start, shared.GetIndexer(), deliveries)
}

// reads times reads of a full store while another goroutine makes about 10,000 updates a second.
func reads() {
	t, store := newTemplates(), cache.NewIndexer(cache.MetaNamespaceKeyFunc, smallIndexers)
	var names, nodeNames []string
	for serial := range keys {
		must(store.Update(t.update(serial)))
		names = append(names, t[serial].Namespace+"/"+t[serial].Name)
	}
	for number := range nodes {
		nodeNames = append(nodeNames, node(number))
	}
	go func() {
		for start, serial := time.Now(), 0; ; time.Sleep(time.Millisecond) {
			for ; serial < int(time.Since(start).Microseconds()/100); serial++ {
				must(store.Update(t.update(serial)))
			}
		}
	}()
	key := timed(func(round int) int {
		object, _, _ := store.GetByKey(names[round*stride%keys])
		return object.(*small).serial
	})
	index := timed(func(round int) (sum int) {
		found, _ := store.ByIndex("node", nodeNames[round*stride%nodes])
		if len(found) != keys/nodes {
			log.Fatal("the index lacks objects")
		}
		for _, object := range found {
			sum += object.(*small).serial
		}
		return sum
	})
	report(figures{"key": key, "index": index})
}

var sink int

func timed(read func(int) int) float64 {
	start, rounds := time.Now(), 0
	for ; time.Since(start) < 500*time.Millisecond; rounds += 1000 {
		for round := range 1000 {
			sink += read(rounds + round)
		}
	}
	return time.Since(start).Seconds() / float64(rounds)
}
