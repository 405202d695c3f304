package main

// An informer of Pods, with an index and a subscriber.

import (
	"bufio"
	"context"
	"hash/fnv"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// source lets the benchmark choose the kind of list.
type source struct {
	*cache.ListWatch
	noStreaming bool
}

func (s source) IsWatchListSemanticsUnSupported() bool { return s.noStreaming }

func transform(object any) (any, error) {
	if pod, isPod := object.(*corev1.Pod); isPod && *trimmed {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, Labels: pod.Labels,
			},
			Spec:   corev1.PodSpec{NodeName: pod.Spec.NodeName},
			Status: corev1.PodStatus{Phase: pod.Status.Phase},
		}, nil
	}
	object.(metav1.Object).SetManagedFields(nil)
	return object, nil
}

func subscribe(informer cache.SharedIndexInformer, handle func(object any)) {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    handle,
		UpdateFunc: func(_, object any) { handle(object) },
	})
	must(err)
}

func follow(f form) {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	must(err)
	config.ContentType, config.DisableCompression, config.QPS = runtime.ContentTypeProtobuf, true, -1
	server := f.connect(config)

	var current atomic.Pointer[watch.Interface]
	var expire atomic.Bool
	expiring := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// Stopping a watch can lead straight here, and one relist is enough.
			expire.Store(false)
			return server.ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if expire.Swap(false) {
				return nil, apierrors.NewResourceExpired("asked to relist")
			}
			opened, err := server.WatchWithContext(ctx, options)
			current.Store(&opened)
			return opened, err
		},
	}
	byNode := func(object any) ([]string, error) { return []string{f.node(object)}, nil }
	informer := cache.NewSharedIndexInformer(source{expiring, *list}, f.example, 0, cache.Indexers{"node": byNode})
	must(informer.SetTransform(transform))
	subscribe(informer, func(object any) {
		if f.state(object) == "" {
			log.Fatal("a Pod has no phase")
		}
		if events.Add(1) == milestone.Load() {
			report(figures{})
		}
	})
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
			digest(informer.GetIndexer(), f)
		default:
			more, err := strconv.ParseInt(strings.TrimPrefix(command, "expect "), 10, 64)
			must(err)
			milestone.Store(events.Load() + more)
			report(figures{})
		}
	}
}

// digest sums each Pod's FNV-1a hash, so that order does not matter. It goes through the index to check that too.
func digest(store cache.Indexer, f form) {
	var sum uint32
	count := 0
	for _, node := range store.ListIndexFuncValues("node") {
		found, err := store.ByIndex("node", node)
		must(err)
		for _, object := range found {
			pod := object.(metav1.Object)
			if pod.GetManagedFields() != nil {
				log.Fatal("a Pod has managedFields")
			}
			text, labels := pod.GetNamespace()+pod.GetName()+string(pod.GetUID())+pod.GetResourceVersion(), pod.GetLabels()
			for _, key := range slices.Sorted(maps.Keys(labels)) {
				text += labels[key]
			}
			hash := fnv.New32a()
			hash.Write([]byte(text + f.node(object) + f.state(object)))
			sum += hash.Sum32()
			count++
		}
	}
	report(figures{"digest": sum, "objects": count})
}
