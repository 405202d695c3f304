package main

import (
	"bytes"
	"compress/flate"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func podsOf(seed uint64, size, generation int) (pods []*corev1.Pod) {
	for _, w := range newCluster(seed, size).plan(generation) {
		pods = append(pods, w.pods()...)
	}
	return pods
}

func TestASeedGivesTheSameBytesAndAnotherGivesOthers(t *testing.T) {
	encode := func(seed uint64) (all []byte) {
		for batch := range listed(newCluster(seed, 500).plan(0)) {
			all = append(all, batch.events...)
		}
		return all
	}
	if !bytes.Equal(encode(1), encode(1)) || bytes.Equal(encode(1), encode(2)) {
		t.Fatal("the bytes do not follow from the seed")
	}
}

func TestNoGenerationHasAPodOrAnOwnerOfAnother(t *testing.T) {
	for _, size := range []int{1, 7, 2000} {
		names, generationOf := map[string]bool{}, map[types.UID]int{}
		for generation := range 3 {
			for _, pod := range podsOf(1, size, generation) {
				names[pod.Namespace+"/"+pod.Name] = true
				if first, known := generationOf[ownerOf(pod)]; known && first != generation {
					t.Fatalf("%s has an owner of generation %d", pod.Name, first)
				}
				generationOf[ownerOf(pod)] = generation
			}
		}
		if len(names) != 3*size {
			t.Fatalf("three generations of %d Pods have %d names", size, len(names))
		}
	}
}

func ownerOf(pod *corev1.Pod) types.UID {
	if len(pod.OwnerReferences) == 0 {
		return pod.UID
	}
	return pod.OwnerReferences[0].UID
}

// A store that compresses would be flattered by Pods that are more alike than this.
func TestThePodsStayVaried(t *testing.T) {
	deflated := func(data, dictionary []byte) int {
		var out bytes.Buffer
		writer := must(flate.NewWriterDict(&out, flate.DefaultCompression, dictionary))
		must(writer.Write(data))
		check(writer.Close())
		return out.Len()
	}
	pods, first := podsOf(1, 20_000, 0), map[types.UID][]byte{}
	var plain, alone, withSibling, sampled int
	for at, pod := range pods {
		pod.ManagedFields = nil
		data, sibling := must(pod.Marshal()), first[ownerOf(pod)]
		if sibling == nil {
			first[ownerOf(pod)] = data
		}
		if at%10 == 0 {
			plain, alone, withSibling, sampled = plain+len(data), alone+deflated(data, nil), withSibling+deflated(data, sibling), sampled+1
		}
	}
	got, least := []int{len(first), plain / sampled, alone / sampled, withSibling / sampled}, []int{6700, 5500, 2300, 1100}
	for at, what := range []string{"owners", "bytes a Pod", "bytes deflated", "bytes deflated against a sibling"} {
		if t.Log(got[at], what); got[at] < least[at] {
			t.Errorf("%d %s, and not at least %d", got[at], what, least[at])
		}
	}
}
