package main

// Who runs what. The shares are a guess at a large cluster, not a sample of one.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	namespaceCount = 100
	teamCount      = 300
	podsPerNode    = 48
	daemonSets     = 5
)

type cluster struct {
	seed       uint64
	size       int
	namespaces []string
	teams      []*team
	nodes      []node
}

type node struct{ name, address string }

// A team's workloads have its habits in common.
type team struct {
	name, namespace, registry string
	env                       []corev1.EnvVar
	// What webhooks and network plugins add to its Pods.
	meshed, cloudRole, secondNetwork bool
}

type kind int

const (
	deployment kind = iota
	daemonSet
	statefulSet
	cronJob
	// Pods that a build system makes one by one. They have no owner.
	pipeline
)

// A workload's Pods follow from these few facts, so a large cluster need never be in memory.
type workload struct {
	cluster *cluster
	team    *team
	kind    kind
	name    string
	size    int
	seed    uint64
}

func newCluster(seed uint64, size int) *cluster {
	c, d := &cluster{seed: seed, size: size}, newDice(seed, 0)
	for _, at := range d.Perm(len(nouns))[:namespaceCount] {
		c.namespaces = append(c.namespaces, nouns[at]+"-"+oneOf(d, "production", "live", "preview", "qa", d.noun()))
	}
	registries := []string{"europe-west4-docker.pkg.dev/example-artifacts-4821", "harbor.platform.example.net", "quay.io/example"}
	for number := range teamCount {
		t := &team{name: d.noun(), namespace: c.namespaces[number%namespaceCount], registry: oneOf(d, registries...)}
		t.env = d.variables(d.IntN(8), t.name)
		// By rank, so that the few large teams do not make one seed's Pods much larger than another's.
		t.meshed, t.cloudRole, t.secondNetwork = number%3 == 2, number%5 == 3, number%5 == 1
		c.teams = append(c.teams, t)
	}
	for number := range max(size/podsPerNode, 1) {
		name := fmt.Sprintf("gke-main-%s-%s-%s", oneOf(d, "general", "highmem", "spot", "compute"), d.hex(8), d.generated(4))
		c.nodes = append(c.nodes, node{name, fmt.Sprintf("10.%d.%d.%d", 16+number>>14, number>>6&255, number&63*4+d.IntN(4))})
	}
	return c
}

// plan gives workloads with c.size Pods in all, nearly in the order in which a server lists them. Each
// generation has the same teams and nodes, and no workload of another.
func (c *cluster) plan(generation int) []workload {
	d := newDice(c.seed, 1+uint64(generation))
	var plan []workload
	planned, taken := 0, map[string]bool{}
	add := func(k kind, t *team, size int) {
		name := d.workloadName(generation)
		for taken[t.namespace+"/"+name] {
			name = d.workloadName(generation)
		}
		taken[t.namespace+"/"+name] = true
		if size = min(size, c.size-planned); size > 0 {
			plan, planned = append(plan, workload{c, t, k, name, size, d.Uint64()}), planned+size
		}
	}
	fill := func(k kind, percent int, size func() int) {
		for goal := min(c.size, planned+(c.size*percent+99)/100); planned < goal; {
			add(k, c.teams[d.mostlySmall(1, teamCount)-1], min(size(), goal-planned))
		}
	}

	for range daemonSets {
		add(daemonSet, c.teams[namespaceCount-1], len(c.nodes))
	}
	fill(pipeline, 5, func() int { return d.mostlySmall(1, 25) })
	fill(statefulSet, 8, func() int { return oneOf(d, 1, 1, 2, 3, 3, 3, d.mostlySmall(3, 32)) })
	fill(cronJob, 15, func() int { return oneOf(d, 1, 1, 2, 3, 3, 4, d.mostlySmall(1, 24)) })
	fill(deployment, 100, func() int {
		switch rarity := d.IntN(1000); {
		case rarity < 5:
			return d.mostlySmall(30, 300)
		case rarity < 135:
			return d.mostlySmall(4, 22)
		default:
			return oneOf(d, 1, 1, 1, 1, 2, 2, 2, 3, 3)
		}
	})
	slices.SortFunc(plan, func(a, b workload) int {
		return cmp.Or(strings.Compare(a.team.namespace, b.team.namespace), strings.Compare(a.name, b.name))
	})
	return plan
}

func (d dice) workloadName(generation int) string {
	parts := []string{d.noun()}
	if d.percent(70) {
		parts = append(parts, d.noun())
	}
	parts = append(parts, oneOf(d, roles...))
	if d.percent(35) {
		parts = append(parts, oneOf(d, "eu", "us", "canary", "blue", "green", fmt.Sprint("pr", d.IntN(9000))))
	}
	if generation > 0 {
		parts = append(parts, fmt.Sprint("v", generation+1))
	}
	return strings.Join(parts, "-")
}
