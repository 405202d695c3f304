use kube_informer_testkit::Server;
use serde_json::json;

use crate::support::*;

on_both_servers!(
    pages_show_one_revision,
    list_options_are_checked,
    a_list_ahead_of_the_server_is_504,
    selectors_filter_lists,
    a_watch_replays_history_then_goes_live,
    leaving_a_selector_is_a_delete_with_the_old_content,
    a_watch_ends_cleanly_at_its_timeout,
    a_watch_ahead_of_the_server_is_silent,
    metadata_only_has_one_accept_per_verb,
    unknown_types_are_404,
    discovery_agrees_with_the_embedded_server,
    the_embedded_server_denies_no_type_that_exists,
);

async fn pages_show_one_revision(server: &Server) {
    let (http, maps) = scene(server).await;
    for name in ["c", "a", "d", "b"] {
        http.post(&maps, named(name)).await.ok();
    }
    let first = http.get(&format!("{maps}?limit=2")).await.ok();
    assert_eq!((names(&first), &first["metadata"]["remainingItemCount"]), (vec!["a", "b"], &json!(2)));
    assert_eq!((&first["kind"], first["items"][0].get("kind")), (&json!("ConfigMapList"), None));

    http.delete(&format!("{maps}/c")).await.ok();
    http.post(&maps, named("e")).await.ok();
    http.patch(&format!("{maps}/d"), MERGE, json!({"data": {"k": "v"}})).await.ok();
    let second = http.get(&format!("{maps}?limit=2&continue={}", token(&first))).await.ok();
    assert_eq!((names(&second), version(&second)), (vec!["c", "d"], version(&first)));
    assert_eq!((second["items"][1].get("data"), second["metadata"].get("continue")), (None, None));

    let at = version(&first);
    assert_eq!(
        names(&http.get(&format!("{maps}?limit=9&resourceVersion={at}")).await.ok()),
        ["a", "b", "c", "d"]
    );
    assert_eq!(names(&http.get(&maps).await.ok()), ["a", "b", "d", "e"]);
    assert!(names(&http.get(&format!("{maps}?limit=1&resourceVersion=0")).await.ok()).len() > 1);
}

async fn list_options_are_checked(server: &Server) {
    let (http, maps) = scene(server).await;
    http.post(&maps, named("a")).await.ok();
    http.post(&maps, named("b")).await.ok();
    let page = http.get(&format!("{maps}?limit=1")).await.ok();
    let both = format!("continue={}&resourceVersion={}", token(&page), version(&page));
    for (query, code) in [
        ("resourceVersion=x", 400),
        ("continue=x", 400),
        ("labelSelector=a%3Db%3Dc", 400),
        ("labelSelector=a+in+b", 400),
        ("fieldSelector=data.k%3Dv", 400),
        (&both, 400),
        (&format!("{both}&resourceVersionMatch=NotOlderThan"), 422),
        ("resourceVersionMatch=NotOlderThan", 422),
        ("resourceVersionMatch=Exact&resourceVersion=0", 422),
        ("sendInitialEvents=true", 422),
        ("watch=1&resourceVersion=x", 500),
        ("watch=1&resourceVersion=1&resourceVersionMatch=NotOlderThan", 422),
        ("watch=1&sendInitialEvents=true", 422),
    ] {
        assert_eq!(http.get(&format!("{maps}?{query}")).await.code, code, "{query}");
    }
}

async fn a_list_ahead_of_the_server_is_504(server: &Server) {
    let (http, maps) = scene(server).await;
    let reply = http.get(&format!("{maps}?resourceVersion=99999999")).await;
    assert_eq!(reply.headers["retry-after"], "1");
    assert_eq!(reply.fails(504, "Timeout")["details"]["causes"][0]["reason"], "ResourceVersionTooLarge");
}

async fn selectors_filter_lists(server: &Server) {
    let (http, maps) = scene(server).await;
    for (name, labels) in
        [("a", json!({"t": "x", "n": "1"})), ("b", json!({"t": "y", "n": "5"})), ("c", json!({}))]
    {
        http.post(&maps, json!({"metadata": {"name": name, "labels": labels}})).await.ok();
    }
    for (parameter, selector, expected) in [
        ("labelSelector", "t=x", "a"),
        ("labelSelector", "t == y", "b"),
        ("labelSelector", "t!=x", "bc"),
        ("labelSelector", "t in (x, y),n>2", "b"),
        ("labelSelector", "t notin (y)", "ac"),
        ("labelSelector", "t,n<2", "a"),
        ("labelSelector", "!t", "c"),
        ("labelSelector", "t=", ""),
        ("fieldSelector", "metadata.name=b", "b"),
        ("fieldSelector", "metadata.name!=b,metadata.namespace!=x", "ac"),
    ] {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair(parameter, selector).finish();
        assert_eq!(names(&http.get(&format!("{maps}?{query}")).await.ok()).concat(), expected, "{selector}");
    }
}

async fn a_watch_replays_history_then_goes_live(server: &Server) {
    let (http, maps) = scene(server).await;
    let start = http.get(&maps).await.ok();
    let created = http.post(&maps, named("a")).await.ok();
    let patched = http.patch(&format!("{maps}/a"), MERGE, json!({"data": {"k": "v"}})).await.ok();
    http.delete(&format!("{maps}/a")).await.ok();

    let mut watch = http.watch_from(&maps, &start).await;
    assert_eq!(watch.expect("ADDED", "a").await, created);
    assert_eq!(watch.expect("MODIFIED", "a").await, patched);
    let deleted = watch.expect("DELETED", "a").await;
    assert_eq!(deleted["data"], patched["data"]);
    assert!(version(&deleted).parse::<u64>().unwrap() > version(&patched).parse().unwrap());
    http.post(&maps, named("b")).await.ok();
    watch.expect("ADDED", "b").await;
    http.watch(&maps, "resourceVersion=0").await.expect("ADDED", "b").await;
}

async fn leaving_a_selector_is_a_delete_with_the_old_content(server: &Server) {
    let (http, maps) = scene(server).await;
    let created = http.post(&maps, json!({"metadata": {"name": "a", "labels": {"t": "x"}}})).await.ok();
    let mut watch =
        http.watch(&maps, &format!("labelSelector=t%3Dx&resourceVersion={}", version(&created))).await;
    let relabel = |value| json!({"metadata": {"labels": {"t": value}}});
    let left = http.patch(&format!("{maps}/a"), MERGE, relabel("y")).await.ok();
    let deleted = watch.expect("DELETED", "a").await;
    assert_eq!((&deleted["metadata"]["labels"]["t"], version(&deleted)), (&json!("x"), version(&left)));
    http.patch(&format!("{maps}/a"), MERGE, relabel("x")).await.ok();
    assert_eq!(watch.expect("ADDED", "a").await["metadata"]["uid"], created["metadata"]["uid"]);
}

async fn a_watch_ends_cleanly_at_its_timeout(server: &Server) {
    let (http, maps) = scene(server).await;
    let created = http.post(&maps, named("a")).await.ok();
    let query = format!("timeoutSeconds=4&allowWatchBookmarks=true&resourceVersion={}", version(&created));
    let mut watch = http.watch(&maps, &query).await;
    let next = http.post(&maps, named("b")).await.ok();
    watch.expect("ADDED", "b").await;
    // On a busy machine the bookmark before the timeout can be missed, so only its content is checked.
    while let Some(event) = watch.try_next().await.unwrap() {
        assert_eq!((&event["type"], &event["object"]["kind"]), (&json!("BOOKMARK"), &json!("ConfigMap")));
        assert!(version(&event["object"]).parse::<u64>().unwrap() >= version(&next).parse().unwrap());
    }
}

async fn a_watch_ahead_of_the_server_is_silent(server: &Server) {
    let (http, maps) = scene(server).await;
    let mut watch =
        http.watch(&maps, "resourceVersion=99999999&allowWatchBookmarks=true&timeoutSeconds=3").await;
    http.post(&maps, named("a")).await.ok();
    watch.expect_end().await;
}

async fn metadata_only_has_one_accept_per_verb(server: &Server) {
    let (http, maps) = scene(server).await;
    let one = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let many = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let empty = http.get_as(&maps, many).await.ok();
    assert_eq!(
        (&empty["kind"], empty.get("items")),
        (&json!("PartialObjectMetadataList"), Some(&json!(null)))
    );

    let created = http.post(&maps, json!({"metadata": {"name": "a"}, "data": {"k": "v"}})).await.ok();
    let partial = json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": created["metadata"]});
    assert_eq!(http.get_as(&maps, many).await.ok()["items"], json!([partial]));
    let mut watch = http.watch_as(&maps, &format!("resourceVersion={}", version(&empty)), one).await;
    assert_eq!(watch.expect("ADDED", "a").await, partial);
    assert_eq!(http.get_as(&maps, &format!("{one},application/json")).await.code, 406);
}

async fn unknown_types_are_404(server: &Server) {
    let http = Http::new(server.config());
    http.get("/api/v1/nothings").await.fails(404, "NotFound");
    let reply = http.get("/apis/nothing.example.com/v1/nothings").await;
    assert_eq!((reply.code, reply.body), (404, json!("404 page not found\n")));
    assert_eq!(http.get("/api/v1/namespaces/nowhere/configmaps").await.ok()["items"], json!([]));
}

async fn discovery_agrees_with_the_embedded_server(server: &Server) {
    let embedded = Server::embedded().await.unwrap();
    let (ours, theirs) = (Http::new(embedded.config()), Http::new(server.config()));
    let groups = ours.get("/apis").await.ok();
    let versions =
        groups["groups"].as_array().unwrap().iter().map(|group| &group["preferredVersion"]["groupVersion"]);
    let mut compared = 0;
    for path in
        versions.map(|version| format!("/apis/{}", version.as_str().unwrap())).chain(["/api/v1".into()])
    {
        let (ours, theirs) = (ours.get(&path).await.ok(), theirs.get(&path).await.ok());
        let [ours, theirs] = [&ours, &theirs].map(|list| list["resources"].as_array().unwrap());
        for resource in ours {
            let name = resource["name"].as_str().unwrap();
            let twin = theirs.iter().find(|twin| twin["name"] == name).unwrap_or_else(|| panic!("no {name}"));
            for field in ["kind", "namespaced", "singularName"] {
                assert_eq!(resource[field], twin[field], "{name}");
            }
            assert_eq!(resource["shortNames"][0], twin["shortNames"][0], "{name}");
            let has_status =
                |list: &[serde_json::Value]| list.iter().any(|sub| sub["name"] == format!("{name}/status"));
            assert_eq!(has_status(ours), has_status(theirs), "{name}");
            compared += 1;
        }
    }
    assert!(compared > 40);
}

async fn the_embedded_server_denies_no_type_that_exists(server: &Server) {
    let embedded = Server::embedded().await.unwrap();
    let (ours, theirs) = (Http::new(embedded.config()), Http::new(server.config()));
    let groups = theirs.get("/apis").await.ok();
    let versions =
        groups["groups"].as_array().unwrap().iter().flat_map(|group| group["versions"].as_array().unwrap());
    let paths = versions.map(|version| format!("/apis/{}", version["groupVersion"].as_str().unwrap()));
    for path in paths.chain(["/api/v1".into()]) {
        for resource in theirs.get(&path).await.ok()["resources"].as_array().unwrap() {
            let plural = resource["name"].as_str().unwrap().split('/').next().unwrap();
            let code = ours.get(&format!("{path}/{plural}")).await.code;
            let is_only_created = code == 405 && resource["verbs"] == json!(["create"]);
            assert!(matches!(code, 200 | 501) || is_only_created, "{path}/{plural}: {code}");
        }
    }
}
