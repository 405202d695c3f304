// Command conformance plays operation sequences on client-go's DeltaFIFO and Indexer.
//
// It reads one sequence per line and answers each with one line of observations. `cargo xtask conformance`
// writes the sequences, plays them on kube-informer too, and compares; xtask/src/conformance/script.rs
// defines the notation.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/tools/cache"
)

type object struct {
	key        string
	version    int
	transforms int
}

func (o object) String() string {
	return o.key + "=" + strconv.Itoa(o.version) + strings.Repeat("'", o.transforms)
}

func parse(text string) object {
	key, version, _ := strings.Cut(text, "=")
	return object{key: key, version: must(strconv.Atoi(version))}
}

func keyOf(o any) (string, error) {
	return o.(object).key, nil
}

// countTransform is not idempotent, so that a second run on one object shows.
func countTransform(o any) (any, error) {
	counted := o.(object)
	counted.transforms++
	return counted, nil
}

// factors gives none, one or several values, some of them twice.
func factors(o any) ([]string, error) {
	var values []string
	for _, prime := range []int{2, 3, 5} {
		for rest := o.(object).version; rest%prime == 0; rest /= prime {
			values = append(values, strconv.Itoa(prime))
		}
	}
	return values, nil
}

func initial(o any) ([]string, error) {
	return []string{o.(object).key[:1]}, nil
}

// sortedKeys takes the chance out of the order of tombstones and resyncs.
type sortedKeys struct{ cache.Indexer }

func (s sortedKeys) ListKeys() []string {
	return sorted(s.Indexer.ListKeys())
}

type player struct {
	fifo    *cache.DeltaFIFO
	store   cache.Indexer
	indexes []string
}

func newPlayer(flags string) *player {
	store := cache.NewIndexer(keyOf, cache.Indexers{"factors": factors})
	options := cache.DeltaFIFOOptions{KeyFunction: keyOf, EmitDeltaTypeReplaced: strings.Contains(flags, "R")}
	if strings.Contains(flags, "K") {
		options.KnownObjects = sortedKeys{store}
	}
	if strings.Contains(flags, "T") {
		options.Transformer = countTransform
	}
	fifo := cache.NewDeltaFIFOWithOptions(options)
	// A closed queue still takes writes, and its Pop does not block when it is empty.
	fifo.Close()
	return &player{fifo: fifo, store: store, indexes: []string{"factors"}}
}

func (p *player) step(operation string) string {
	verb, argument, _ := strings.Cut(operation, ":")
	switch verb {
	case "add":
		check(p.fifo.Add(parse(argument)))
	case "update":
		check(p.fifo.Update(parse(argument)))
	case "delete":
		check(p.fifo.Delete(parse(argument)))
	case "replace":
		var list []any
		for text := range strings.FieldsFuncSeq(argument, func(r rune) bool { return r == ',' }) {
			list = append(list, parse(text))
		}
		check(p.fifo.Replace(list, ""))
	case "resync":
		check(p.fifo.Resync())
	case "close":
		p.fifo.Close()
	case "insert":
		check(p.store.Add(parse(argument)))
	case "remove":
		check(p.store.Delete(object{key: argument}))
	case "index":
		if len(p.indexes) == 1 {
			check(p.store.AddIndexers(cache.Indexers{"initial": initial}))
			p.indexes = append(p.indexes, "initial")
		}
	case "pop", "hold":
		return p.pop(true)
	case "discard":
		return p.pop(false)
	case "synced":
		return strconv.FormatBool(p.fifo.HasSynced())
	case "get":
		if found, exists, _ := p.store.GetByKey(argument); exists {
			return found.(object).String()
		}
		return "none"
	case "contents":
		return p.contents()
	default:
		log.Fatalf("unknown operation %q", operation)
	}
	return "-"
}

func (p *player) pop(apply bool) string {
	var words []string
	_, err := p.fifo.Pop(func(popped any, isInInitialList bool) error {
		words = append(words, must(p.fifo.KeyOf(popped)), "initial="+strconv.FormatBool(isInInitialList))
		for _, delta := range popped.(cache.Deltas) {
			kind, state := string(delta.Type), delta.Object
			if tombstone, is := state.(cache.DeletedFinalStateUnknown); is {
				kind, state = "Tombstone@"+tombstone.Key, tombstone.Obj
			}
			words = append(words, kind+"("+state.(object).String()+")")
			if apply && delta.Type == cache.Deleted {
				check(p.store.Delete(state))
			} else if apply {
				check(p.store.Update(state))
			}
		}
		return nil
	})
	if errors.Is(err, cache.ErrFIFOClosed) {
		return "empty"
	}
	check(err)
	return strings.Join(words, ",")
}

func (p *player) contents() string {
	parts := []string{join(p.store.ListKeys()), joinObjects(p.store.List())}
	for _, index := range p.indexes {
		for _, value := range sorted(p.store.ListIndexFuncValues(index)) {
			keys, objects := must(p.store.IndexKeys(index, value)), must(p.store.ByIndex(index, value))
			parts = append(parts, value+">"+join(keys)+">"+joinObjects(objects))
		}
	}
	return strings.Join(parts, ";")
}

func joinObjects(objects []any) string {
	var texts []string
	for _, o := range objects {
		texts = append(texts, o.(object).String())
	}
	return join(texts)
}

func join(texts []string) string {
	return strings.Join(sorted(texts), ",")
}

func sorted(texts []string) []string {
	slices.Sort(texts)
	return texts
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	in, out := bufio.NewScanner(os.Stdin), bufio.NewWriter(os.Stdout)
	for in.Scan() {
		words := strings.Fields(in.Text())
		p := newPlayer(words[0])
		var observations []string
		for _, operation := range words[1:] {
			observations = append(observations, p.step(operation))
		}
		must(fmt.Fprintln(out, strings.Join(observations, " ")))
	}
	check(in.Err())
	check(out.Flush())
}
