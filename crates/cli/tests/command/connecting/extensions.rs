//! What a certificate's extensions forbid, at each place in a chain.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::stage::{Outcome, Outcome::*, Stage, with};

fn extensions(all: &[(&[u32], bool, &str)]) -> Value {
    let each =
        all.iter().map(|(id, critical, value)| json!({"id": id, "critical": critical, "value": value}));
    json!({"extensions": Vec::from_iter(each)})
}

/// One of those under 2.5.29.
fn standard(id: u32, critical: bool, value: &str) -> Value {
    extensions(&[(&[2, 5, 29, id], critical, value)])
}

/// Each can be issued again, with its own key and one change, and the others still fit it.
fn chain() -> [Value; 3] {
    [
        json!({"name": "root", "authority": true}),
        json!({"name": "middle", "issuer": "root", "authority": true}),
        json!({"name": "leaf", "issuer": "middle", "hosts": ["127.0.0.1", "api.shop.test"]}),
    ]
}

/// Tries a change on the root, the intermediate and the server's certificate in turn. `None` skips a place.
async fn expect_at_each_place(stage: &mut Stage, change: &Value, outcomes: [Option<Outcome<'_>>; 3]) {
    for (spec, outcome) in chain().into_iter().zip(outcomes) {
        let (Some(outcome), name) = (outcome, spec["name"].as_str().unwrap()) else { continue };
        let changed = json!({"name": "changed", "subject": name, "keyOf": name});
        stage.certify(with(with(spec.clone(), changed), change.clone()));
        let [root, middle, leaf] =
            ["root", "middle", "leaf"].map(|it| if it == name { "changed" } else { it });
        stage.gateway(json!({"chain": [leaf, middle]})).await;
        stage.configure_cluster(json!({"certificate-authority": format!("{root}.crt")}));
        stage.expect(&format!("the {name} with {change}"), outcome).await;
        stage.servers.clear();
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_extension_that_stops_kubectl_lets_us_through() {
    const UNKNOWN: &[u32] = &[1, 3, 6, 1, 4, 1, 32473, 1];
    // From the policy 2.999.1 to 2.999.2, and from anyPolicy to 2.999.2.
    const MAPPINGS: [&str; 2] = ["300c300a06038837010603883702", "300d300b0604551d20000603883702"];
    // It excludes the registered id 2.999.1, a sort of name that Go does not know.
    const ODD_CONSTRAINT: &str = "3009a10730058803883701";
    let mut stage = Stage::new().await;
    chain().into_iter().for_each(|spec| stage.certify(spec));
    let (works, unknown, malformed) =
        (Some(Works), Some(Fails("critical extension")), Some(Fails("malformed")));
    let (demands, outside) =
        (Some(Fails("demands a certificate policy")), Some(Fails("NameConstraintViolation")));
    let (we_lack, we_lack_policies) =
        (Some(Refused("critical extension")), Some(Refused("demands a certificate policy")));
    let and_policy = |change: Value| with(change, json!({"criticalPolicy": true}));
    let cases = [
        (extensions(&[(UNKNOWN, false, "0500")]), [works; 3]),
        (extensions(&[(UNKNOWN, true, "0500")]), [unknown; 3]),
        (and_policy(extensions(&[(UNKNOWN, true, "0500")])), [unknown; 3]),
        (extensions(&[(UNKNOWN, false, "0500"); 2]), [malformed; 3]),
        // requireExplicitPolicy: 0, 1 and 9.
        (standard(36, false, "3003800100"), [works, demands, demands]),
        (standard(36, true, "3003800100"), [works, unknown, unknown]),
        (standard(36, false, "3003800101"), [None, demands, None]),
        (standard(36, false, "3003800109"), [None, we_lack_policies, None]),
        // inhibitPolicyMapping and inhibitAnyPolicy restrict nothing while no policy is demanded.
        (standard(36, false, "3003810100"), [None, works, None]),
        (standard(54, false, "020100"), [None, works, None]),
        (standard(54, true, "020100"), [works, we_lack, None]),
        (and_policy(standard(33, false, MAPPINGS[0])), [None, works, None]),
        (and_policy(standard(33, false, MAPPINGS[1])), [works, malformed, None]),
        (standard(36, false, "0500"), [malformed, malformed, None]),
        (standard(14, true, "040101"), [malformed, None, None]),
        (standard(30, false, ODD_CONSTRAINT), [works, works, None]),
        (standard(30, true, ODD_CONSTRAINT), [unknown; 3]),
        (standard(30, false, "3000"), [malformed, malformed, None]),
        // Its only name is that registered id. Then, an address of three bytes.
        (standard(17, true, "30058803883701"), [unknown, unknown, None]),
        (standard(17, false, "300587037f0000"), [malformed, malformed, None]),
        (json!({"domains": ["shop.test"]}), [works, works, None]),
        (json!({"notDomains": ["shop.test"]}), [outside, outside, None]),
        (json!({"negativeSerial": true}), [malformed; 3]),
    ];
    for (change, outcomes) in cases {
        expect_at_each_place(&mut stage, &change, outcomes).await;
    }

    stage.certify(json!({"name": "stray", "negativeSerial": true}));
    stage.gateway(json!({"chain": ["leaf", "middle", "stray"]})).await;
    stage.configure_cluster(json!({"certificate-authority": "root.crt"}));
    stage.expect("a malformed certificate that no path needs", Fails("malformed")).await;

    let own = json!({"name": "own", "authority": true, "hosts": ["127.0.0.1"]});
    stage.certify(own.clone());
    stage.certify(with(own.clone(), json!({"name": "again", "subject": "own", "keyOf": "own"})));
    stage.gateway(json!({"chain": ["again"]})).await;
    stage.configure_cluster(json!({"certificate-authority": "own.crt"}));
    stage.expect("the trusted certificate, issued again", Fails("unknown issuer")).await;

    for (change, outcome) in [
        (json!({"criticalPolicy": true}), Works),
        (standard(36, false, "3003800100"), Works),
        (extensions(&[(UNKNOWN, true, "0500")]), Fails("critical extension")),
    ] {
        stage.certify(with(own.clone(), change.clone()));
        stage.gateway(json!({"chain": ["own"]})).await;
        stage.configure_cluster(json!({"certificate-authority": "own.crt"}));
        stage.expect(&format!("trusted itself, with {change}"), outcome).await;
    }
}

/// In hexadecimal, as `content` is. It must be under 128 bytes.
fn der(tag: u8, content: &str) -> String {
    format!("{tag:02x}{:02x}{content}", content.len() / 2)
}

fn text(tag: u8, text: &str) -> String {
    der(tag, &text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// The server's address, and one more name.
fn names(name: &str) -> Value {
    standard(17, false, &der(0x30, &format!("87047f000001{name}")))
}

fn excluding(name: &str) -> Value {
    standard(30, false, &der(0x30, &der(0xa1, &der(0x30, name))))
}

const EMAIL: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn what_kubectl_cannot_read_is_refused_and_its_sound_neighbour_is_not() {
    let mut stage = Stage::new().await;
    chain().into_iter().for_each(|spec| stage.certify(spec));
    let subject =
        |value: &str| json!({"rawSubject": der(0x30, &der(0x31, &der(0x30, &format!("0603550403{value}"))))});
    let access = |value: &str| extensions(&[(&[1, 3, 6, 1, 5, 5, 7, 1, 1], false, value)]);
    let revocations = |name: &str| standard(31, false, &der(0x30, &der(0x30, &der(0xa0, name))));
    let policies = |second: &str| standard(32, false, &format!("300e30050603883701300506038837{second}"));
    let pairs = [
        (subject(&text(12, "a_b")), subject(&text(19, "a_b"))),
        (subject("1e020061"), subject("1c0400000061")),
        (names(&text(URI, "spiffe://shop.test/ns/a%20b")), names(&text(URI, "spiffe://shop..test/"))),
        (names(&text(URI, "urn:shop:1")), names(&text(URI, "https://shop.test:port"))),
        (excluding(&text(DNS, ".other.test")), excluding(&text(DNS, "other.test."))),
        (excluding(&text(EMAIL, "a@other.test")), excluding(&text(EMAIL, "@other.test"))),
        (excluding("87080a000000ff800000"), excluding("87080a000000ff000100")),
        (policies("02"), policies("01")),
        (revocations(&der(0xa0, &text(URI, "ldap:///CN=a b"))), revocations("a10a300806035504030c0161")),
        (access("300f300d06082b06010505073002860161"), access("0500")),
        (standard(37, false, "30060604551d2500"), standard(37, false, "30080604551d25000500")),
    ];
    for (sound, malformed) in pairs {
        expect_at_each_place(&mut stage, &sound, [None, None, Some(Works)]).await;
        expect_at_each_place(&mut stage, &malformed, [None, None, Some(Fails("malformed"))]).await;
    }
    // True, written as 1.
    let loose = standard(19, true, "3003010101");
    expect_at_each_place(&mut stage, &loose, [Some(Fails("malformed")), None, None]).await;
    let early = json!({"valid": [-1_000_000, 1]});
    expect_at_each_place(&mut stage, &early, [Some(Works), None, Some(Refused("malformed"))]).await;

    // These names do no harm until an issuer constrains any sort of name.
    for odd in [text(DNS, "shop.test."), text(EMAIL, "nobody")] {
        stage.certify(with(chain()[2].clone(), names(&odd)));
        expect_at_each_place(&mut stage, &json!({}), [Some(Works), None, None]).await;
        let malformed = Some(Fails("malformed"));
        expect_at_each_place(&mut stage, &excluding("87080a000000ff000000"), [malformed, malformed, None])
            .await;
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn an_edited_certificate_does_not_pass_by_the_signature_of_its_original() {
    const CRITICAL_POLICIES: [u8; 8] = [6, 3, 0x55, 0x1d, 32, 1, 1, 0xff];
    let mut stage = Stage::new().await;
    stage.certify(json!({"name": "leaf", "issuer": "ca", "hosts": ["127.0.0.1"], "criticalPolicy": true}));
    let body: String = stage.read("leaf.crt").lines().filter(|line| !line.starts_with('-')).collect();
    let mut edited = BASE64_STANDARD.decode(body).unwrap();
    let at = edited.windows(8).position(|bytes| bytes == CRITICAL_POLICIES).unwrap();
    edited[at + 7] = 0;
    let body = BASE64_STANDARD.encode(edited);
    stage.write("edited.crt", format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"));
    stage.gateway(json!({"chain": ["edited", "leaf"], "key": "leaf"})).await;
    stage.configure_cluster(json!({}));
    stage.expect("beside its original", Fails("a signature that is not the trusted issuer's")).await;
}
