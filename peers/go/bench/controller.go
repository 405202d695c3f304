package main

// A controller of ReplicaSets that is woken by their Pods. A reconcile reads its ReplicaSet, and is counted.

import (
	"context"
	"log"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typed "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const workers = 4

type controller struct {
	sets  cache.Store
	queue *workqueue.Typed[string]
}

func startController(config *rest.Config, podsSynced cache.InformerSynced) *controller {
	sets := newInformer(listWatch(typed.NewForConfigOrDie(config).ReplicaSets("")), &appsv1.ReplicaSet{}, nil)
	c := &controller{sets.GetStore(), workqueue.NewTyped[string]()}
	subscribe(sets, func(set any) { c.queue.Add(cache.MetaObjectToName(set.(metav1.Object)).String()) })
	go sets.RunWithContext(context.Background())
	go func() {
		cache.WaitForCacheSync(nil, sets.HasSynced, podsSynced)
		for range workers {
			go c.work()
		}
	}()
	return c
}

func (c *controller) wakeOwners(pod metav1.Object) {
	for _, owner := range pod.GetOwnerReferences() {
		if owner.Kind == "ReplicaSet" && owner.APIVersion == "apps/v1" {
			c.queue.Add(pod.GetNamespace() + "/" + owner.Name)
		}
	}
}

func (c *controller) work() {
	for {
		key, _ := c.queue.Get()
		if set, found, _ := c.sets.GetByKey(key); found {
			reconciles.add(set.(*appsv1.ReplicaSet))
		}
		c.queue.Done(key)
	}
}

type tally struct {
	sync.Mutex
	count  int
	owners map[types.UID]struct{}
}

var reconciles = tally{owners: map[types.UID]struct{}{}}

func (t *tally) add(set *appsv1.ReplicaSet) {
	if set.Spec.Replicas == nil {
		log.Fatal("a ReplicaSet has no size")
	}
	t.Lock()
	defer t.Unlock()
	t.count, t.owners[set.UID] = t.count+1, struct{}{}
}

func (t *tally) reset() {
	t.Lock()
	defer t.Unlock()
	t.count = 0
	clear(t.owners)
}

func (t *tally) report() {
	t.Lock()
	defer t.Unlock()
	report(figures{"reconciles": t.count, "owners": len(t.owners)})
}
