package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// issuer takes private-refresh-N once, for N from 0 on. It gives the next, with an id-token that ends in issued-(N+1).
type issuer struct {
	server
	// The client must name itself in the form, and not in a header.
	InForm bool
	// It forgets the id-token, and has still used up the refresh token.
	Halfway bool
	// How long an id-token is good, if not an hour.
	Seconds int

	lock sync.Mutex
	next int
}

func (i *issuer) run() {
	if i.Seconds == 0 {
		i.Seconds = 3600
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /.well-known/openid-configuration", func(response http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(response, `{"token_endpoint": "https://%s/token"}`, request.Host)
	})
	routes.HandleFunc("POST /token", i.token)
	i.serve(&http.Server{Handler: routes})
}

func (i *issuer) token(response http.ResponseWriter, request *http.Request) {
	i.lock.Lock()
	defer i.lock.Unlock()
	response.Header().Set("Content-Type", "application/json")
	client, secret, _ := request.BasicAuth()
	if i.InForm {
		client, secret = request.FormValue("client_id"), request.FormValue("client_secret")
	}
	given := request.FormValue("refresh_token")
	if client != "client" || secret != "private-secret" || given != fmt.Sprint("private-refresh-", i.next) {
		response.WriteHeader(http.StatusBadRequest)
		json.NewEncoder(response).Encode(map[string]string{"error": "invalid_grant", "error_description": given + " is spent"})
		return
	}
	i.note("%s", given)
	i.next++
	// Long enough for a second process to want the same token.
	time.Sleep(200 * time.Millisecond)
	answer := map[string]string{"access_token": "unused", "token_type": "bearer", "refresh_token": fmt.Sprint("private-refresh-", i.next)}
	if !i.Halfway {
		claims := fmt.Sprintf(`{"exp":%d}`, time.Now().Unix()+int64(i.Seconds))
		answer["id_token"] = fmt.Sprintf("e30.%s.issued-%d", base64.RawURLEncoding.EncodeToString([]byte(claims)), i.next)
	}
	json.NewEncoder(response).Encode(answer)
}
