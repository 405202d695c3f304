package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// quirk is a part of the list and watch protocol that a server lacks. It applies to ConfigMaps.
type quirk string

var (
	version     = regexp.MustCompile(`("resourceVersion":"\d+)"`)
	names       = regexp.MustCompile(`"metadata":\{"name":"[^"]*","namespace":"[^"]*"`)
	listVersion = regexp.MustCompile(`(List","apiVersion":"v1","metadata":\{)"resourceVersion":"\d+",?`)
)

func (q quirk) appliesTo(request *http.Request) bool {
	return q != "" && strings.HasSuffix(request.URL.Path, "/configmaps")
}

// answers says whether it has answered by itself. If not, it may have changed the request.
func (q quirk) answers(response http.ResponseWriter, request *http.Request) bool {
	if !q.appliesTo(request) {
		return false
	}
	query := request.URL.Query()
	page := func(token string) {
		response.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(response, `{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"1","continue":%q},"items":[]}`, token)
	}
	switch {
	case query.Has("sendInitialEvents") && q != "drops-bookmarks":
		http.Error(response, "no streaming lists", http.StatusUnprocessableEntity)
	case query.Has("watch") && q == "no-watch":
		http.Error(response, "no watch", http.StatusMethodNotAllowed)
	case q == "circle":
		page(map[string]string{"": "a", "a": "b", "b": "a"}[query.Get("continue")])
	case q == "endless":
		page(query.Get("continue") + "x")
	default:
		from, _, _ := strings.Cut(query.Get("resourceVersion"), "/")
		query.Del("resourceVersion")
		if from != "" && q != "ignores-versions" {
			query.Set("resourceVersion", from)
		} else if query.Has("watch") && !query.Has("sendInitialEvents") {
			query.Del("allowWatchBookmarks")
		}
		request.URL.RawQuery = query.Encode()
		request.Header.Set("Accept", "application/json")
		request.Header.Del("Accept-Encoding")
		return false
	}
	return true
}

// rewrite edits the real server's answer, which has a line for each event or list.
func (q quirk) rewrite(response *http.Response) error {
	if !q.appliesTo(response.Request) {
		return nil
	}
	body := response.Body
	reader, writer := io.Pipe()
	response.Body, response.ContentLength = reader, -1
	response.Header.Del("Content-Length")
	if q == "no-content-type" {
		response.Header.Set("Content-Type", "")
	}
	go func() {
		defer body.Close()
		for lines := bufio.NewReader(body); ; {
			line, err := lines.ReadBytes('\n')
			switch {
			case q == "drops-bookmarks" && bytes.HasPrefix(line, []byte(`{"type":"BOOKMARK"`)):
				line = nil
			case q == "opaque-versions":
				line = version.ReplaceAll(line, []byte(`$1/7"`))
			case q == "no-list-versions" && bytes.HasPrefix(line, []byte(`{"type":"DELETED"`)):
				line = fmt.Appendf(nil, `{"type":"DELETED","object":{"kind":"ConfigMap","apiVersion":"v1",%s}}}`+"\n", names.Find(line))
			case q == "no-list-versions" || q == "no-watch":
				line = listVersion.ReplaceAll(line, []byte(`$1`))
			}
			if _, closed := writer.Write(line); err != nil || closed != nil {
				writer.CloseWithError(err)
				return
			}
		}
	}()
	return nil
}
