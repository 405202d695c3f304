// The twin of crates/informer/examples/webapp on controller-runtime. See ../../README.md.
package main

import (
	"flag"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	address := flag.String("serve", ":8080", "Where to serve metrics.")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	scheme := runtime.NewScheme()
	must(clientgoscheme.AddToScheme(scheme), "register the built-in kinds")
	addWebApps(scheme)

	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Scheme:                  scheme,
		Cache:                   cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics:                 metricsserver.Options{BindAddress: *address},
		LeaderElection:          true,
		LeaderElectionID:        "webapp",
		LeaderElectionNamespace: "default",
	})
	must(err, "make the manager")
	ctx := ctrl.SetupSignalHandler()
	controller := &reconciler{Client: manager.GetClient(), events: manager.GetEventRecorder("webapp")}
	must(controller.setUp(ctx, manager), "make the controller")
	must(manager.Start(ctx), "run the manager")
}

func must(err error, task string) {
	if err != nil {
		ctrl.Log.Error(err, "cannot "+task)
		os.Exit(1)
	}
}
