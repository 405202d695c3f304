// An etcd new enough for streaming lists, which `cargo xtask e2e` builds when the installed one is older.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
