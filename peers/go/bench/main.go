// The benchmark's client-go contender. peers/rust/src/bin/bench-driver/contender.rs describes how it is driven.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"hash/fnv"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

var (
	objects = flag.Int64("objects", 0, "how many objects the first sync brings")
	list    = flag.Bool("list", false, "one list from the server's cache, not a streaming one")
	paged   = flag.Bool("paged", false, "a paged list, not a streaming one")
	gzip    = flag.Bool("gzip", false, "accept gzip")

	events, milestone atomic.Int64
)

type figures map[string]any

func main() {
	must(flag.CommandLine.Parse(os.Args[3:]))
	map[string]func(){"pods": pods, "fifo": fifo, "informer": informer, "reads": reads}[os.Args[2]]()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func report(f figures) {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	f["cpu"], f["events"] = float64(usage.Utime.Nano()+usage.Stime.Nano())/1e9, events.Load()
	must(json.NewEncoder(os.Stdout).Encode(f))
}

func observe(object any) {
	if object.(*corev1.Pod).Status.Phase == "" {
		log.Fatal("a Pod has no phase")
	}
	if events.Add(1) == milestone.Load() {
		report(figures{})
	}
}

// source lets the benchmark choose the kind of list.
type source struct {
	*cache.ListWatch
	noStreaming bool
}

func (s source) IsWatchListSemanticsUnSupported() bool { return s.noStreaming }

func pods() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	must(err)
	config.ContentType, config.DisableCompression, config.QPS = runtime.ContentTypeProtobuf, !*gzip, -1
	client := typed.NewForConfigOrDie(config).Pods("")

	var current atomic.Pointer[watch.Interface]
	var expire atomic.Bool
	listWatch := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// Stopping a watch can lead straight here, and one relist is enough.
			expire.Store(false)
			if *paged {
				options.ResourceVersion, options.Limit = "", 500
			}
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if expire.Swap(false) {
				return nil, apierrors.NewResourceExpired("asked to relist")
			}
			opened, err := client.Watch(ctx, options)
			current.Store(&opened)
			return opened, err
		},
	}
	byNode := func(object any) ([]string, error) { return []string{object.(*corev1.Pod).Spec.NodeName}, nil }
	informer := cache.NewSharedIndexInformer(source{listWatch, *list || *paged}, &corev1.Pod{}, 0, cache.Indexers{"node": byNode})
	must(informer.SetTransform(func(object any) (any, error) {
		object.(*corev1.Pod).ManagedFields = nil
		return object, nil
	}))
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    observe,
		UpdateFunc: func(_, object any) { observe(object) },
	})
	must(err)
	milestone.Store(*objects)
	go informer.RunWithContext(context.Background())

	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		switch command := commands.Text(); command {
		case "relist":
			// The watch ends, and the next one gets a 410.
			milestone.Store(events.Load() + *objects)
			for current.Load() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			// A watch that ends within a second goes straight to a list, and would leave the 410 for later.
			time.Sleep(time.Second)
			expire.Store(true)
			(*current.Load()).Stop()
		case "digest":
			digest(informer.GetIndexer())
		default:
			more, err := strconv.ParseInt(strings.TrimPrefix(command, "expect "), 10, 64)
			must(err)
			milestone.Store(events.Load() + more)
			report(figures{})
		}
	}
}

// digest sums each Pod's FNV-1a hash, so that order does not matter. It goes through the index to check that too.
func digest(store cache.Indexer) {
	var sum uint32
	count := 0
	for _, node := range store.ListIndexFuncValues("node") {
		found, err := store.ByIndex("node", node)
		must(err)
		for _, object := range found {
			pod := object.(*corev1.Pod)
			if pod.ManagedFields != nil {
				log.Fatal("a Pod has managedFields")
			}
			text := pod.Namespace + pod.Name + string(pod.UID) + pod.ResourceVersion
			for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
				text += pod.Labels[key]
			}
			hash := fnv.New32a()
			hash.Write([]byte(text + pod.Spec.NodeName + string(pod.Status.Phase)))
			sum += hash.Sum32()
			count++
		}
	}
	report(figures{"digest": sum, "objects": count})
}
