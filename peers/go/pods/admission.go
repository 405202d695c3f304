package main

// What the API server and its webhooks add to a Pod. None of it has a field manager.

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// admit adds what is the same for all Pods of a workload.
func (w workload) admit(d dice, pod *corev1.Pod) {
	spec := &pod.Spec
	spec.Priority, spec.PreemptionPolicy, spec.EnableServiceLinks = new(int32(0)), new(corev1.PreemptLowerPriority), new(true)
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
		})
	}
	if w.team.cloudRole {
		const folder = "/var/run/secrets/identity.example.net"
		app := &spec.Containers[0]
		app.Env = append(app.Env,
			corev1.EnvVar{Name: "CLOUD_ROLE", Value: "roles/" + w.team.name + "/" + w.name + "-" + d.hex(12)},
			corev1.EnvVar{Name: "CLOUD_TOKEN_FILE", Value: folder + "/token"})
		attach(spec, app, "cloud-token", folder, projected(token("identity.example.net", 86400)))
	}
	if w.team.meshed && (w.kind == deployment || w.kind == statefulSet) {
		w.injectProxy(d, pod)
	}
}

func (w workload) injectProxy(d dice, pod *corev1.Pod) {
	spec, release := &pod.Spec, oneOf(d, "2.17.4", "2.18.1", "2.18.2")
	proxy := newContainer("sidecar-proxy", "cr.mesh.example.net/proxy:stable-"+release)
	for _, setting := range strings.Fields(`LOG=warn,proxy=info LOG_FORMAT=json CONTROL_LISTEN=0.0.0.0:4190
		ADMIN_LISTEN=0.0.0.0:4191 OUTBOUND_LISTEN=127.0.0.1:4140 INBOUND_LISTEN=0.0.0.0:4143 KEEPALIVE=10000ms
		DISCOVERY_ADDR=discovery.mesh-control.svc.cluster.local:8086 POLICY_ADDR=policy.mesh-control.svc.cluster.local:8090
		IDENTITY_ADDR=identity.mesh-control.svc.cluster.local:8080 OPAQUE_PORTS=25,587,3306,5432,6379,9300,11211
		CLUSTER_NETWORKS=10.0.0.0/8,100.64.0.0/10,172.16.0.0/12`) {
		name, value, _ := strings.Cut(setting, "=")
		proxy.Env = append(proxy.Env, corev1.EnvVar{Name: "SIDECAR_PROXY_" + name, Value: value})
	}
	app := spec.Containers[0]
	proxy.Env = append(proxy.Env,
		fromField("_pod_name", "metadata.name"), fromField("_pod_namespace", "metadata.namespace"),
		fromField("_pod_node", "spec.nodeName"), fromField("_pod_addresses", "status.podIPs"),
		corev1.EnvVar{Name: "SIDECAR_PROXY_IDENTITY", Value: w.name + "." + w.team.namespace + ".serviceaccount.mesh.cluster.local"},
		corev1.EnvVar{Name: "SIDECAR_PROXY_INBOUND_PORTS", Value: string(must(json.Marshal(app.Ports)))},
		corev1.EnvVar{Name: "SIDECAR_PROXY_PROBES", Value: string(must(json.Marshal([]*corev1.Probe{app.ReadinessProbe, app.LivenessProbe})))})
	proxy.Ports = []corev1.ContainerPort{
		{Name: "proxy-inbound", ContainerPort: 4143, Protocol: corev1.ProtocolTCP},
		{Name: "proxy-admin", ContainerPort: 4191, Protocol: corev1.ProtocolTCP},
	}
	admin := intstr.FromInt32(4191)
	proxy.ReadinessProbe, proxy.LivenessProbe = httpProbe("/ready", admin, 10), httpProbe("/live", admin, 10)
	proxy.Resources, proxy.SecurityContext = resources(oneOf(d, 50, 100, 250), 64), unprivileged(2102)
	attach(spec, &proxy, "sidecar-identity-token", "/var/run/sidecar/tokens", projected(token("identity.mesh.example.net", 86400)))
	for _, name := range []string{"certificates", "sockets", "bootstrap", "state"} {
		attach(spec, &proxy, "sidecar-"+name, "/var/run/sidecar/"+name, scratch())
	}

	routes := newContainer("sidecar-routes", "cr.mesh.example.net/routes:stable-"+release)
	routes.Args = strings.Fields("--inbound 4143 --outbound 4140 --proxy-user 2102 --skip-inbound 4190,4191 --skip-outbound 443,6443")
	routes.Resources = proxy.Resources
	routes.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}}}
	attach(spec, &routes, "sidecar-routes-lock", "/run", scratch())

	spec.InitContainers, spec.Containers = append(spec.InitContainers, routes), append(spec.Containers, proxy)
	pod.Labels["mesh.example.net/workload"], pod.Labels["mesh.example.net/namespace"] = w.name, w.team.namespace
	pod.Annotations["mesh.example.net/injected-by"] = "mesh-control/injector stable-" + release
	pod.Annotations["mesh.example.net/trust-root-sha256"] = newDice(w.cluster.seed, 0).hex(64)
}

func projected(sources ...corev1.VolumeProjection) corev1.VolumeSource {
	return corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources, DefaultMode: new(fileMode)}}
}

func token(audience string, seconds int64) corev1.VolumeProjection {
	return corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", Audience: audience, ExpirationSeconds: &seconds}}
}

var apiAccess = projected(
	token("", 3607),
	corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
		LocalObjectReference: named("kube-root-ca.crt"), Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
	}},
	corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{
		Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: podField("metadata.namespace")}},
	}},
)

// mountAPIAccess gives every container the service account, in a volume whose name is the Pod's own.
func mountAPIAccess(d dice, spec *corev1.PodSpec) {
	mount := corev1.VolumeMount{Name: "kube-api-access-" + d.generated(5), MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: apiAccess})
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for at := range containers {
			containers[at].VolumeMounts = append(containers[at].VolumeMounts, mount)
		}
	}
}
