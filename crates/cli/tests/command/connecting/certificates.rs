//! The keys and certificates that Go takes, and beside each the wrong ones that look like it.

use serde_json::{Value, json};

use super::stage::{OURS, Outcome::*, Stage, with};

/// A gateway with a certificate for its address, of which the clients trust `trusted`.
async fn present(stage: &mut Stage, spec: &Value, gateway: Value, trusted: &str) {
    stage.certify(with(json!({"name": "leaf", "hosts": ["127.0.0.1"]}), spec.clone()));
    stage.gateway(with(json!({"chain": ["leaf"]}), gateway)).await;
    stage.configure_cluster(json!({"certificate-authority": format!("{trusted}.crt")}));
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn each_server_certificate_that_go_takes_works_and_its_wrong_neighbours_do_not() {
    let mut stage = Stage::new().await;
    // The certificate, its issuer's key, and whether it is trusted itself in place of its issuer.
    let kinds = [
        (json!({"signature": "ECDSA-SHA512"}), "p256", false),
        (json!({"signature": "ECDSA-SHA512", "key": "p384"}), "p384", false),
        (json!({"key": "p521"}), "p521", false),
        (json!({"signature": "ECDSA-SHA256", "key": "rsa2048"}), "p521", false),
        (json!({"signature": "ECDSA-SHA384"}), "p521", false),
        (json!({"key": "ed25519"}), "ed25519", false),
        (json!({"signature": "SHA512-RSAPSS"}), "rsa2048", false),
        (json!({"authority": true}), "p256", false),
        (json!({"criticalPolicy": true}), "p256", false),
        (json!({"purpose": "any"}), "p256", false),
        (json!({}), "p256", true),
        (json!({"authority": true, "issuer": ""}), "p256", true),
    ];
    for (kind, issuer_key, is_pinned) in kinds {
        let case = |what: &str| format!("{kind} from {issuer_key}, pinned {is_pinned}: {what}");
        let (spec, trusted) =
            (with(json!({"issuer": "root"}), kind.clone()), if is_pinned { "leaf" } else { "root" });
        stage.certify(json!({"name": "root", "authority": true, "key": issuer_key}));
        for tls12 in [false, true] {
            present(&mut stage, &spec, json!({"tls12": tls12}), trusted).await;
            stage.expect(&case("right"), Works).await;
            stage.certify(with(
                spec.clone(),
                json!({"name": "twin", "subject": "leaf", "hosts": ["127.0.0.1"]}),
            ));
            present(&mut stage, &spec, json!({"tls12": tls12, "key": "twin"}), trusted).await;
            stage.expect(&case("another key"), Fails("does not hold its certificate's key")).await;
        }
        let wrong = [
            (json!({"hosts": ["other.test"]}), "is not for 127.0.0.1"),
            (json!({"valid": [-2, -1]}), "expired at"),
            (json!({"valid": [1, 2]}), "is not valid before"),
            (json!({"purpose": "client"}), "is not meant for a server"),
        ];
        for (flaw, words) in wrong {
            present(&mut stage, &with(spec.clone(), flaw), json!({}), trusted).await;
            stage.expect(&case(words), Fails(words)).await;
        }
        // One of the same name as the trusted one, with another key.
        stage.certify(json!({"name": "forger", "subject": "root", "authority": true, "key": issuer_key}));
        present(&mut stage, &spec, json!({}), if is_pinned { "twin" } else { "forger" }).await;
        stage.expect(&case("another issuer"), Fails("check the kubeconfig's certificate-authority")).await;
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn chains_bundles_and_names_are_judged_as_by_kubectl() {
    let mut stage = Stage::new().await;
    let middle = json!({"name": "middle", "issuer": "ca", "authority": true});
    let (leaf, chain) =
        (json!({"issuer": "middle", "authority": true}), json!({"chain": ["leaf", "middle"]}));
    let named = with(leaf.clone(), json!({"hosts": ["127.0.0.1", "other.test"]}));
    for (change, leaf, outcome) in [
        (json!({"criticalPolicy": true, "purpose": "any"}), &leaf, Works),
        (json!({"authority": false}), &leaf, Fails("may not sign")),
        (json!({"noSigning": true}), &leaf, Fails("may not sign")),
        (json!({"criticalPolicy": true, "valid": [-2, -1]}), &leaf, Fails("expired")),
        (json!({"purpose": "client"}), &leaf, Fails("not meant for a server")),
        (json!({"domains": ["shop.test"]}), &named, Fails("NameConstraintViolation")),
    ] {
        stage.certify(with(middle.clone(), change.clone()));
        present(&mut stage, leaf, chain.clone(), "ca").await;
        stage.expect(&format!("an issuer with {change}"), outcome).await;
        present(&mut stage, leaf, json!({}), "middle").await;
        stage.expect(&format!("a trusted issuer with {change}"), outcome).await;
    }
    stage.certify(with(middle.clone(), json!({"last": true})));
    stage.certify(json!({"name": "lower", "issuer": "middle", "authority": true}));
    let deep = json!({"issuer": "lower", "authority": true});
    present(&mut stage, &deep, json!({"chain": ["leaf", "lower", "middle"]}), "ca").await;
    stage.expect("too long a path", Fails("PathLenConstraintViolated")).await;
    stage.configure_cluster(json!({"certificate-authority": "middle.crt"}));
    stage.expect("too long a path from a trusted one", Fails("PathLenConstraintViolated")).await;

    stage.certify(json!({"name": "old", "authority": true, "key": "rsa2048", "version1": true}));
    present(&mut stage, &json!({"issuer": "old"}), json!({}), "old").await;
    stage.expect("a version 1 authority", Works).await;
    present(&mut stage, &json!({"issuer": "ca", "signature": "SHA1-RSA"}), json!({}), "ca").await;
    stage.expect("SHA-1", Fails("SHA-1")).await;
    present(&mut stage, &json!({"issuer": "ca", "key": "rsa1024"}), json!({}), "ca").await;
    stage.expect("a small key", Refused("under 2048 bits")).await;
    present(&mut stage, &json!({"issuer": "ca", "subject": "127.0.0.1", "hosts": []}), json!({}), "ca").await;
    stage.expect("only a common name", Fails("no subjectAltName")).await;
    for tls12 in [false, true] {
        stage.gateway(json!({"curve": 25, "tls12": tls12})).await;
        stage.configure_cluster(json!({}));
        stage.expect("only P-521 for the key exchange", Works).await;
    }

    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    stage.write(
        "bundle",
        format!("subject=x\n{junk}{}{}", stage.read("leaf.key"), stage.read("ca.crt")).replace('\n', "\r\n"),
    );
    stage.write("bundle", [b"Z\xfcrich\n", stage.read("bundle").as_bytes()].concat());
    stage.configure_cluster(json!({"certificate-authority": "bundle"}));
    stage.expect("a bundle with junk", Works).await;
    stage.configure_cluster(json!({"certificate-authority": "leaf.key"}));
    stage.expect("no certificate", Fails("holds no PEM certificate")).await;
    stage.configure_cluster(json!({"insecure-skip-tls-verify": true}));
    stage.expect("an authority, and no check", Fails("remove one")).await;

    present(
        &mut stage,
        &json!({"authority": true, "key": "p521", "hosts": ["*.shop.test"]}),
        json!({}),
        "leaf",
    )
    .await;
    stage.configure_cluster(json!({"certificate-authority": "leaf.crt", "tls-server-name": "a_b.shop.test"}));
    stage.expect("tls-server-name", Works).await;
    stage.configure_cluster(json!({"certificate-authority": "", "insecure-skip-tls-verify": true}));
    stage.expect("no check", Works).await;
    stage.configure_cluster(json!({"certificate-authority": null, "tls-server-name": "a.shop.test"}));
    stage.set(&[("SSL_CERT_FILE", "leaf.crt")]);
    stage.expect("the system's authorities", Works).await;
    stage.set(&[("SSL_CERT_FILE", "ca.crt")]);
    stage.expect("not among the system's", Fails("unknown issuer")).await;
    stage.gateway(json!({"chain": []})).await;
    stage.configure_cluster(json!({}));
    stage.expect("no TLS there", Fails("does not speak TLS")).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_real_server_takes_each_client_key_that_go_does() {
    let flag = |folder: &std::path::Path| format!("--client-ca-file={}/ca.crt", folder.display());
    let mut stage = Stage::on(|folder, builder| builder.flag(flag(folder))).await;
    let real = json!({"server": stage.world.server.url(), "certificate-authority": "", "insecure-skip-tls-verify": true});
    let files = json!({"client-certificate": "me.crt", "client-key": "me.key"});
    let me = json!({"name": "me", "issuer": "ca"});
    stage.configure(real.clone(), files.clone());
    for (kind, outcome) in [
        (json!({"version1": true, "key": "rsa2048", "format": "traditional"}), Works),
        (json!({"version1": true}), Works),
        (json!({"key": "rsa4352"}), Works),
        (json!({"key": "rsa2560", "format": "traditional"}), Works),
        (json!({"key": "ed25519"}), Works),
        (json!({"key": "p521"}), Works),
        (json!({"key": "p521", "format": "bare"}), Works),
        (json!({"key": "p384", "format": "bare"}), Works),
        (json!({"format": "bare"}), Works),
        (json!({"format": "parameters"}), Works),
        (json!({"format": "mislabelled"}), Works),
        (json!({"key": "rsa1024"}), Refused("2048 bits or more")),
        (json!({"valid": [-2, -1], "version1": true}), Fails("401")),
        (json!({"issuer": "", "key": "p521"}), Fails("401")),
    ] {
        stage.certify(with(me.clone(), kind.clone()));
        stage.expect(&kind.to_string(), outcome).await;
    }
    for key in ["p521", "rsa2560"] {
        stage.certify(with(me.clone(), json!({"key": key})));
        stage.gateway(json!({"tls12": true, "clients": "ca"})).await;
        stage.configure(json!({}), files.clone());
        stage.expect(key, As("CN=me")).await;
    }

    stage.certify(with(me.clone(), json!({"version1": true})));
    stage.write("both", stage.read("me.key") + &stage.read("me.crt") + &stage.read("ca.crt"));
    let data =
        json!({"client-certificate-data": stage.base64("me.crt"), "client-key-data": stage.base64("me.key")});
    for (user, outcome) in [
        (data, Works),
        (json!({"client-certificate": "both", "client-key": "both"}), Works),
        (
            json!({"client-certificate": "me.crt", "client-key": "server.key"}),
            Fails("is not that of the client"),
        ),
        (json!({"client-certificate": "me.crt"}), Fails("no client-key")),
        (json!({"client-certificate": "me.crt", "client-key": "me.crt"}), Fails("holds no PEM")),
    ] {
        stage.configure(real.clone(), user.clone());
        stage.expect(&user.to_string(), outcome).await;
    }
    for tls12 in [false, true] {
        stage.gateway(json!({"clients": "server", "tls12": tls12})).await;
        stage.configure(json!({}), files.clone());
        stage.expect("a refusal in the handshake", Fails("refuses our client certificate")).await;
        stage.configure_cluster(json!({}));
        stage.expect("no client certificate", Fails("demands a client certificate")).await;
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_process_that_reconnects_sees_that_the_certificate_has_expired() {
    let mut stage = Stage::new().await;
    let leaf = json!({"name": "leaf", "issuer": "ca", "keyOf": "server", "hosts": ["127.0.0.1"]});
    stage.certify(with(leaf.clone(), json!({"name": "expired", "valid": [-2, -1]})));
    for (client, tls12) in OURS.into_iter().flat_map(|client| [(client, false), (client, true)]) {
        present(&mut stage, &leaf, json!({"rereads": true, "http1": true, "tls12": tls12}), "ca").await;
        let running = stage.follow(client).await;
        // The gateway still takes the tickets that it has given, as it would if only time had passed.
        std::fs::copy(stage.path("expired.crt"), stage.path("next.crt")).unwrap();
        stage.cut(async { std::fs::rename(stage.path("next.crt"), stage.path("leaf.crt")).unwrap() }).await;
        running.until_err("expired at").await;
    }
}
