// The benchmark's client-go contender. peers/rust/src/bin/bench-driver/contender.rs describes how it is driven.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"sync/atomic"
	"syscall"
)

var (
	objects = flag.Int64("objects", 20_000, "how many objects the first sync brings")
	list    = flag.Bool("list", false, "one list from the server's cache, not a streaming one")
	trimmed = flag.Bool("trimmed", false, "keep only the fields of a Pod that are read")

	events, milestone atomic.Int64
)

type figures map[string]any

func main() {
	must(flag.CommandLine.Parse(os.Args[3:]))
	if form, found := forms[os.Args[2]]; found {
		follow(form)
		return
	}
	if os.Args[2] != "reads" {
		log.Fatalf("client-go has no scenario %s", os.Args[2])
	}
	reads()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func report(f figures) {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	f["cpu"], f["events"] = float64(usage.Utime.Nano()+usage.Stime.Nano())/1e9, events.Load()
	must(json.NewEncoder(os.Stdout).Encode(f))
}
