//! Forward proxies. `cluster.test` can be reached only through one, and `0.0.0.0` either way.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::stage::{ALL, Client, OURS, Outcome::*, Stage};

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn all_three_take_the_same_route() {
    let mut stage = Stage::new().await;
    let proxy = format!("127.0.0.1:{}", stage.serve("proxy", json!({"name": "proxy"})).await);
    let (url, secure) = (format!("http://{proxy}/"), stage.port);
    let plain = stage.gateway(json!({"chain": []})).await;
    let [either, loopback] =
        ["0.0.0.0", "127.0.0.1"].map(|host| json!({"server": format!("https://{host}:{secure}")}));
    let own = json!({"server": format!("https://127.0.0.1:{secure}"), "proxy-url": url});
    let clear = json!({"server": format!("http://0.0.0.0:{plain}")});
    let with_port = format!("0.0.0.0:{secure}");
    for (cluster, variables, is_proxied) in [
        (&either, vec![("HTTPS_PROXY", &*url)], true),
        (&either, vec![("https_proxy", &*proxy), ("NO_PROXY", "localhost,")], true),
        (
            &either,
            vec![
                ("HTTPS_PROXY", &*url),
                ("https_proxy", "127.0.0.1:1"),
                ("NO_PROXY", "<local>, *.x,0.0.0.0:1"),
            ],
            true,
        ),
        (&either, vec![("HTTPS_PROXY", &*url), ("no_proxy", "x, 0.0.0.0 ,")], false),
        (&either, vec![("HTTPS_PROXY", &*url), ("NO_PROXY", "0.0.0.0/8")], false),
        (&either, vec![("HTTPS_PROXY", &*url), ("NO_PROXY", &*with_port)], false),
        (&either, vec![("HTTPS_PROXY", &*url), ("NO_PROXY", "*")], false),
        (&either, vec![("HTTP_PROXY", &*url), ("ALL_PROXY", &*url)], false),
        (&loopback, vec![("HTTPS_PROXY", &*url)], false),
        (&own, vec![("NO_PROXY", "127.0.0.1"), ("HTTPS_PROXY", "127.0.0.1:1")], true),
        (&clear, vec![("HTTP_PROXY", &*url)], true),
        (&clear, vec![("HTTPS_PROXY", &*url)], false),
    ] {
        stage.configure_cluster(cluster.clone());
        stage.set(&variables);
        for client in ALL {
            let case = format!("{client:?} to {cluster} with {variables:?}");
            stage.remove("proxy.log");
            stage.expect_of(client, &case, Works).await;
            assert_eq!(!stage.read("proxy.log").is_empty(), is_proxied, "{case}");
            assert!(
                *cluster == clear || stage.logged("k", 1).iter().all(|protocol| protocol == "HTTP/2.0"),
                "{case}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn each_kind_of_proxy_works_or_says_why_not() {
    let mut stage = Stage::new().await;
    let server = format!("https://cluster.test:{}", stage.port);
    let login = "me:private@:/";
    for (proxy, start, outcome) in [
        (json!({"login": login}), "http://me:private%40:%2F@", Works),
        (json!({"login": "me:private@x"}), "http://me:private@x@", Works),
        (json!({"login": login, "chain": ["server"]}), "https://me:private%40:%2F@", Works),
        (json!({"socks": true}), "socks5://", Works),
        (json!({"socks": true, "login": login}), "socks5://me:private%40:%2F@", Works),
        (json!({"login": login}), "http://me:private@", Fails("407 Proxy Authentication Required")),
        (
            json!({"socks": true, "login": login}),
            "socks5://me:private@",
            Fails("the proxy socks5://127.0.0.1"),
        ),
        (json!({"code": 403}), "http://", Fails("add it to NO_PROXY")),
        (json!({"code": 502}), "http://", Fails("502 Bad Gateway")),
        (json!({}), "ftp://me:private@", Fails("proxy-url must begin with")),
    ] {
        let port = stage.serve("proxy", super::stage::with(json!({"name": "proxy"}), proxy.clone())).await;
        stage.configure_cluster(json!({"server": server, "proxy-url": format!("{start}127.0.0.1:{port}")}));
        stage.expect(&format!("{start} to {proxy}"), outcome).await;
    }

    let slow = stage.serve("proxy", json!({"name": "proxy", "delaySeconds": 9})).await;
    stage.configure_cluster(json!({"server": server, "proxy-url": format!("http://127.0.0.1:{slow}")}));
    futures::future::join_all([Client::Kubectl, Client::Program].map(|client| stage.follow(client))).await;

    let port = stage.serve("proxy", json!({"name": "proxy"})).await;
    stage.configure_cluster(json!({"server": server, "proxy-url": format!("http://127.0.0.1:{port}")}));
    let both = futures::future::join_all(OURS.map(|client| stage.follow(client))).await;
    let proxy = Pid::from_raw(stage.servers.last().unwrap().id().unwrap() as i32).unwrap();
    kill_process(proxy, Signal::STOP).unwrap();
    for running in &both {
        running.until_err("left a ping unanswered").await;
    }
    kill_process(proxy, Signal::CONT).unwrap();
    stage.world.put("after-silence", "").await;
    for running in &both {
        running.until_out("after-silence").await;
    }
}
