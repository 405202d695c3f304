package main

// The Pods in an etcd, written there directly. Through the API server each generation takes ten minutes.
//
// Commands: `describe`; `update`, which restarts a container in a quarter of the Pods; `trickle`, which does the
// same to 200 Pods a second; and `replace`, which deletes every Pod and adds those of the next generation.

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	writers = 16
	// Between two updates of a trickle.
	pause = time.Second / 200
)

type store struct {
	*etcd
	cluster    *cluster
	generation int
	dice       dice
	now        time.Time
	// A workload's Pods stand together.
	pods   []*corev1.Pod
	latest summary
}

func runStore(c *cluster, generation int, program, folder string) {
	s := &store{etcd: startEtcd(program, folder), cluster: c, generation: generation, dice: newDice(^c.seed, 0), now: present}
	defer s.stop()
	s.load()
	converse(c, s.url, map[string]func() summary{
		"describe": func() summary { return s.latest },
		"update":   func() summary { return s.update(0) },
		"trickle":  func() summary { return s.update(pause) },
		"replace":  s.replace,
	})
}

func (s *store) load() {
	s.generate()
	// Siblings were not written one after the other.
	order := s.dice.Perm(len(s.pods))
	inParallel(len(order), func(at int) { s.write(s.pods[order[at]]) })
	s.summarize(s.pods)
}

// generate makes this generation's Pods, with the workloads in no order.
func (s *store) generate() {
	plan := s.cluster.plan(s.generation)
	s.dice.Shuffle(len(plan), func(a, b int) { plan[a], plan[b] = plan[b], plan[a] })
	made := make([][]*corev1.Pod, len(plan))
	inParallel(len(plan), func(at int) { made[at] = plan[at].pods() })
	s.pods = slices.Concat(made...)
}

func (s *store) update(apart time.Duration) summary {
	var chosen []*corev1.Pod
	s.now = s.now.Add(time.Hour)
	for _, at := range s.dice.Perm(len(s.pods)) {
		if pod := s.pods[at]; pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && len(chosen) < len(s.pods)/4 {
			restart(s.dice, pod, s.dice.after(metav1.NewTime(s.now), 3000))
			chosen = append(chosen, pod)
		}
	}
	start := time.Now()
	inParallel(len(chosen), func(at int) {
		time.Sleep(time.Until(start.Add(time.Duration(at) * apart)))
		s.write(chosen[at])
	})
	return s.summarize(chosen)
}

// replace rolls over the cluster, and adds a Pod after each that it deletes.
func (s *store) replace() summary {
	leaving := s.pods
	s.generation++
	s.generate()
	swap := func(at int) {
		s.remove(keyOf(leaving[at]))
		s.write(s.pods[at])
	}
	// The last write is a new Pod, so whoever has seen all new Pods has seen all deletions.
	inParallel(len(leaving)-1, swap)
	swap(len(leaving) - 1)
	return s.summarize(s.pods)
}

func keyOf(pod *corev1.Pod) string { return "/registry/pods/" + pod.Namespace + "/" + pod.Name }

// write takes a transaction for each Pod, as the API server would, so that each has its own version.
func (s *store) write(pod *corev1.Pod) {
	pod.ResourceVersion = ""
	pod.ResourceVersion = strconv.Itoa(s.put(keyOf(pod), enveloped("v1", "Pod", pod)))
}

func (s *store) summarize(written []*corev1.Pod) summary {
	s.latest = summary{Written: len(written)}
	for _, pod := range written {
		s.latest.Version = max(s.latest.Version, must(strconv.Atoi(pod.ResourceVersion)))
	}
	for _, pod := range s.pods {
		s.latest.add(pod)
	}
	return s.latest
}

// inParallel starts the jobs in order.
func inParallel(count int, work func(int)) {
	var group sync.WaitGroup
	var started atomic.Int64
	for range writers {
		group.Go(func() {
			for at := int(started.Add(1)); at <= count; at = int(started.Add(1)) {
				work(at - 1)
			}
		})
	}
	group.Wait()
}
