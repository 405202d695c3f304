package main

// Reads of a store, without a server. peers/rust/src/reads.rs does the same in Rust.

import (
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

const (
	keys   = 10_000
	nodes  = 500
	stride = 7919
)

type small struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	node   string
	serial int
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
