package main

// The Deployments of other teams, among which an operator runs. They have the templates that the Pods are made from.

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// printDeployments prints c.size of them, in the namespaces team-0 to team-99.
func printDeployments(c *cluster) {
	output, printed := json.NewEncoder(os.Stdout), 0
	for generation := 0; printed < c.size; generation++ {
		for _, w := range c.plan(generation) {
			if w.kind == deployment && printed < c.size {
				check(output.Encode(w.deployment()))
				printed++
			}
		}
	}
}

func (w workload) deployment() *appsv1.Deployment {
	template := w.template(newDice(w.seed, 0))
	namespace := fmt.Sprint("team-", slices.Index(w.cluster.namespaces, w.team.namespace))
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: w.name}}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: w.name, Labels: template.Labels},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(w.size)), Selector: selector, Template: template},
	}
}
