//! A program's own `Config`, with credentials and plain HTTP.

use kube::config::{AuthInfo, ExecConfig};
use kube_informer::Cluster;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// The head of one request for `host`. It goes to a proxy on loopback, which answers it and passes nothing on.
async fn sent_to(host: &str, edit: impl FnOnce(&mut kube::Config), own_header: Option<&str>) -> String {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = proxy.local_addr().unwrap();
    let mut config = kube::Config::new(format!("http://{host}:{}", address.port()).parse().unwrap());
    config.proxy_url = Some(format!("http://{address}").parse().unwrap());
    edit(&mut config);
    let mut request = http::Request::get("/version").body(Vec::new().into()).unwrap();
    request.headers_mut().extend(own_header.map(|it| (http::header::AUTHORIZATION, it.parse().unwrap())));
    let answering = async {
        let (mut stream, mut head) = (BufReader::new(proxy.accept().await.unwrap().0), String::new());
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        head.to_lowercase()
    };
    let client = Cluster::from_config(config).unwrap().client();
    tokio::join!(answering, async { client.send(request).await.unwrap() }).0
}

#[tokio::test]
async fn credentials_go_in_the_clear_only_to_loopback() {
    let edits: [fn(&mut kube::Config); 4] = [
        |config| config.auth_info.token = Some("private".into()),
        |config| {
            (config.auth_info.username, config.auth_info.password) =
                (Some("me".into()), Some("private".into()))
        },
        |config| config.headers.push((http::header::AUTHORIZATION, "Bearer private".parse().unwrap())),
        |config| config.headers.push((http::header::COOKIE, "session=private".parse().unwrap())),
    ];
    for (host, is_local) in [
        ("127.0.0.1", true),
        ("localhost", true),
        ("[::1]", true),
        ("cluster.test", false),
        ("localhost.test", false),
    ] {
        let mut heads = vec![sent_to(host, |_| {}, Some("Bearer private")).await];
        for edit in edits {
            heads.push(sent_to(host, edit, None).await);
        }
        for head in heads {
            assert_eq!(head.contains("authorization:") || head.contains("cookie:"), is_local, "{head}");
        }
    }
    // A plugin is not even looked for, and impersonation stays, since without it a request could do more.
    let exec = Some(ExecConfig { command: Some("absent".into()), ..ExecConfig::default() });
    let user = AuthInfo { exec, impersonate: Some("viewer".into()), ..AuthInfo::default() };
    let head = sent_to("cluster.test", |config| config.auth_info = user, None).await;
    assert!(head.contains("impersonate-user: viewer"), "{head}");
}

#[tokio::test]
async fn a_token_beside_a_password_is_refused() {
    let server = kube_informer_testkit::Server::embedded().await.unwrap();
    let mut config = server.config();
    (config.auth_info.token, config.auth_info.username) = (Some("private".into()), Some("me".into()));
    config.auth_info.password = Some("private".into());
    let error = Cluster::from_config(config).unwrap_err().to_string();
    assert!(
        error.contains("both a token and a username or password") && !error.contains("private"),
        "{error}"
    );
}
