// An operator for Sites on controller-runtime, for `kubectl deltas sweep` to judge. See ../README.md.
package main

import (
	"flag"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	metrics := flag.String("metrics-bind-address", "0", "Where to serve metrics, or 0 for nowhere.")
	probes := flag.String("health-probe-bind-address", "127.0.0.1:8081", "Where to serve probes, or 0 for nowhere.")
	elect := flag.Bool("leader-elect", false, "Work only while holding a Lease in the default namespace.")
	bug := flag.Bool("planted-bug", false, "Forget the old ConfigMap's name before it is deleted.")
	var logging zap.Options
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logging)))

	scheme := runtime.NewScheme()
	must(clientgoscheme.AddToScheme(scheme), "register the built-in kinds")
	addSites(scheme)

	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Scheme:                  scheme,
		Metrics:                 metricsserver.Options{BindAddress: *metrics},
		HealthProbeBindAddress:  *probes,
		LeaderElection:          *elect,
		LeaderElectionID:        "sites.example.com",
		LeaderElectionNamespace: "default",
	})
	must(err, "make the manager")
	reconciler := &SiteReconciler{Client: manager.GetClient(), PlantedBug: *bug}
	must(reconciler.SetupWithManager(manager), "make the controller")
	must(manager.AddHealthzCheck("healthz", healthz.Ping), "add the health check")
	must(manager.AddReadyzCheck("readyz", healthz.Ping), "add the readiness check")
	must(manager.Start(ctrl.SetupSignalHandler()), "run the manager")
}

func must(err error, task string) {
	if err != nil {
		ctrl.Log.Error(err, "cannot "+task)
		os.Exit(1)
	}
}
