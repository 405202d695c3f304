// Makes the Pods of an imagined cluster that many teams share, for the benchmark and for tests.
//
//	pods files -out DIR              writes each Pod as NAMESPACE.NAME.pb and NAMESPACE.NAME.json
//	pods store -etcd PROGRAM -out DIR   runs an etcd with the Pods, for an API server
//	pods replay                      answers streaming lists of the Pods itself, over plain HTTP
//	pods deployments                 prints as many Deployments as -pods says, one on each line, as JSON
//
// The same -seed and -pods always give the same Pods. store and replay listen on loopback, print a line of JSON
// with their url, answer each command on their input with a summary, and exit when the input ends.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime/debug"
)

func main() {
	log.SetFlags(0)
	count := flag.Int("pods", 20_000, "how many Pods")
	seed := flag.Uint64("seed", 1, "picks one of many clusters of the same kind")
	generation := flag.Int("generation", 0, "how often all of the cluster's workloads have been replaced")
	out := flag.String("out", "", "files, store: the folder to write to")
	etcd := flag.String("etcd", "", "store: the etcd program")
	hold := flag.Bool("hold", false, "replay: make the list beforehand, so that it comes as fast as it is read")
	if len(os.Args) < 2 {
		log.Fatal("usage: pods files|store|replay|deployments [-help]")
	}
	check(flag.CommandLine.Parse(os.Args[2:]))
	if *count < 1 || flag.NArg() > 0 {
		log.Fatal("give at least one Pod, and only options after the command")
	}
	if !*hold {
		debug.SetGCPercent(300)
	}

	c := newCluster(*seed, *count)
	switch command := os.Args[1]; {
	case command == "files" && *out != "":
		writeFiles(c.plan(*generation), *out)
	case command == "store" && *out != "" && *etcd != "":
		runStore(c, *generation, *etcd, *out)
	case command == "replay":
		runReplay(c, *generation, *hold)
	case command == "deployments":
		printDeployments(c)
	default:
		log.Fatal("usage: pods files -out DIR | store -etcd PROGRAM -out DIR | replay | deployments")
	}
}

// converse announces a server, and then obeys the input.
func converse(c *cluster, url string, commands map[string]func() summary) {
	output := json.NewEncoder(os.Stdout)
	check(output.Encode(map[string]any{"url": url, "namespaces": c.namespaces}))
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		command, known := commands[input.Text()]
		if !known {
			log.Fatalf("%q is not a command", input.Text())
		}
		check(output.Encode(command()))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
