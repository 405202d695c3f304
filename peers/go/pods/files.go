package main

// Objects as the API server encodes them.

import (
	"encoding/json"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

type message interface{ Marshal() ([]byte, error) }

// enveloped is the protobuf that etcd holds, and that a GET returns.
func enveloped(apiVersion, kind string, object message) []byte {
	const magic = "k8s\x00"
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: must(object.Marshal())}
	bytes := make([]byte, len(magic)+envelope.Size())
	must(envelope.MarshalToSizedBuffer(bytes[copy(bytes, magic):]))
	return bytes
}

func writeFiles(plan []workload, folder string) {
	check(os.MkdirAll(folder, 0o777))
	for _, w := range plan {
		for _, pod := range w.pods() {
			path := filepath.Join(folder, pod.Namespace+"."+pod.Name)
			pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
			check(os.WriteFile(path+".pb", enveloped("v1", "Pod", pod), 0o666))
			check(os.WriteFile(path+".json", append(must(json.Marshal(pod)), '\n'), 0o666))
		}
	}
}
